! The same calls through whichever of -DMPIFH, -DMPI or -DF08 is set.
module calls
#if defined(F08)
  use mpi_f08
#elif defined(MPI)
  use mpi
#endif
  implicit none
#if defined(MPIFH)
  include 'mpif.h'
#endif
  integer :: rank, error
contains
  subroutine first_sum()
    integer :: total(1)
    total = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    if (total(1) /= 3) error stop 'MPI_IN_PLACE went wrong'
  end subroutine

  subroutine second_sum()
    integer :: mine(1), total(1)
    mine = rank
    call MPI_Allreduce(mine, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    if (total(1) /= 1) error stop 'the sum went wrong'
  end subroutine

  subroutine swap()
    integer, volatile :: got(1), mine(1)
    integer(MPI_ADDRESS_KIND) :: address(1)
#if defined(F08)
    type(MPI_Request) :: requests(1)
    type(MPI_Datatype) :: absolute
#else
    integer :: requests(1), absolute
#endif
    mine = rank
    call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, requests(1), error)
    call MPI_Send(mine, 1, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD, error)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)
    if (got(1) /= 1 - rank) error stop 'the message went wrong'
    call MPI_Get_address(got, address(1), error)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, error)
    call MPI_Type_commit(absolute, error)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, error)
    call MPI_Type_free(absolute, error)
    if (got(1) /= 1) error stop 'MPI_BOTTOM went wrong'
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end subroutine
end module

program main
  use calls
  integer :: step
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do step = 1, 10
    call first_sum()
    call second_sum()
    call swap()
  end do
  call MPI_Finalize(error)
end program
