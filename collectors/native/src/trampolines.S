#include "trampolines.h"

.macro entry name
    .globl \name
    .hidden \name
    .type \name, %function
    .balign 16
\name:
    .cfi_startproc
.endm

    .text

#if defined(__x86_64__)

.macro run_first hook
    endbr64
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    call \hook
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
.endm

entry dlsym_trampoline
    run_first before_dlsym
    test %rax, %rax
    jnz 1f
    jmp *real_dlsym(%rip)
1:  ret
    .cfi_endproc

entry fortran_thunks
    .set index, 0
    .rept FORTRAN_THUNKS
    endbr64
    mov $index, %r11d
    jmp 2f
    .balign THUNK_SIZE
    .set index, index + 1
    .endr
2:  mov fortran_caller@gottpoff(%rip), %r10
    mov (%rsp), %rax
    mov %rax, %fs:(%r10)
    lea fortran_targets(%rip), %r10
    xor %eax, %eax
    jmp *(%r10, %r11, 8)
    .cfi_endproc

    .section vapro_sensors, "ax", %progbits
entry llvm_fork_trampoline
    endbr64
    cmp $(MAX_SHARED), %esi
    jbe wrap_llvm_fork
    jmp *llvm_fork_target(%rip)
    .cfi_endproc

#elif defined(__aarch64__)

.macro run_first hook
    stp x29, x30, [sp, -32]!
    .cfi_adjust_cfa_offset 32
    .cfi_rel_offset x30, 8
    stp x0, x1, [sp, 16]
    bl \hook
    mov x9, x0
    ldp x0, x1, [sp, 16]
    ldp x29, x30, [sp], 32
    .cfi_adjust_cfa_offset -32
    .cfi_restore x30
.endm

.macro jump_through pointer
    adrp x16, \pointer
    ldr x16, [x16, :lo12:\pointer]
    br x16
.endm

entry dlsym_trampoline
    run_first before_dlsym
    cbnz x9, 1f
    jump_through real_dlsym
1:  mov x0, x9
    ret
    .cfi_endproc

entry fortran_thunks
    .set index, 0
    .rept FORTRAN_THUNKS
    mov x9, index
    b 2f
    .balign THUNK_SIZE
    .set index, index + 1
    .endr
2:  mrs x10, tpidr_el0
    adrp x11, :gottprel:fortran_caller
    ldr x11, [x11, :gottprel_lo12:fortran_caller]
    str x30, [x10, x11]
    adrp x16, fortran_targets
    add x16, x16, :lo12:fortran_targets
    ldr x16, [x16, x9, lsl 3]
    br x16
    .cfi_endproc

    .section vapro_sensors, "ax", %progbits
entry llvm_fork_trampoline
    cmp w1, MAX_SHARED
    b.hi 1f
    b wrap_llvm_fork
1:  jump_through llvm_fork_target
    .cfi_endproc

#endif

    .section .note.GNU-stack, "", %progbits
