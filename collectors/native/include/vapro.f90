! The Fortran form of vapro.h. Compile this file with the program, then:
!
!     use vapro
!     call vapro_begin("sweep", real(cells, 8))   ! the work is optional
!     call vapro_end("sweep")
module vapro
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: vapro_begin, vapro_end

  interface
    function dlsym(handle, symbol) bind(c, name="dlsym")
      import :: c_ptr, c_funptr, c_char
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: symbol(*)
      type(c_funptr) :: dlsym
    end function
  end interface

  abstract interface
    subroutine marker(begins, name, length, work) bind(c)
      import :: c_int, c_char, c_size_t, c_double
      integer(c_int), value :: begins
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: length
      real(c_double), value :: work
    end subroutine
  end interface

  type(c_funptr), save :: found = c_null_funptr
  logical, save :: searched = .false.

contains

  subroutine mark(begins, name, work)
    integer(c_int), intent(in) :: begins
    character(*), intent(in) :: name
    real(c_double), intent(in) :: work
    procedure(marker), pointer :: collector
    if (.not. searched) then
      found = dlsym(c_null_ptr, "vapro_mark_v1" // c_null_char)
      searched = .true.
    end if
    if (.not. c_associated(found)) return
    call c_f_procpointer(found, collector)
    call collector(begins, name, len_trim(name, c_size_t), work)
  end subroutine

  subroutine vapro_begin(name, work)
    character(*), intent(in) :: name
    real(c_double), intent(in), optional :: work
    if (present(work)) then
      call mark(1_c_int, name, work)
    else
      call mark(1_c_int, name, 0.0_c_double)
    end if
  end subroutine

  subroutine vapro_end(name)
    character(*), intent(in) :: name
    call mark(0_c_int, name, 0.0_c_double)
  end subroutine

end module
