"""Builds a C program for a Cortex-M4, and runs it under QEMU, which counts its instructions.

It needs Debian's `gcc-arm-none-eabi`, `libnewlib-arm-none-eabi` and `qemu-system-arm`.
"""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

IS_INSTALLED = all(map(shutil.which, ["arm-none-eabi-gcc", "qemu-system-arm"]))

_FLAGS = "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Os -std=c99"
_STRICT = "-Wall -Wextra -Werror -pedantic"
_LINKING = "-nostartfiles -Wl,--section-start=.vectors=0,-Ttext=0x100,-Tdata=0x20000000,-e,start"

# Each instruction takes 2**10 ns of virtual time, and the board's timer ticks every 40 ns.
_QEMU = "qemu-system-arm -M mps2-an386 -display none -monitor none -serial stdio -icount shift=10"
_TICKS_PER_INSTRUCTION = 2**10 / 40

# `report` prints a float's bits to the serial port, and `ticks` reads a timer that counts down.
_BOARD = """\
#include <stdint.h>
#define AT(address) (*(volatile uint32_t *)(address))
static void print(uint32_t bits) {
  for (int shift = 28; shift >= 0; shift -= 4) {
    AT(0x40004000) = "0123456789abcdef"[bits >> shift & 15];
  }
}
static inline void report(float x) {
  union { float value; uint32_t bits; } u = {x};
  print(u.bits);
}
static uint32_t ticks;
#define COUNTED(call) do { \\
  ticks += AT(0x40000004); __asm__ volatile("" ::: "memory"); \\
  call; \\
  __asm__ volatile("" ::: "memory"); ticks -= AT(0x40000004); } while (0)
static __attribute__((noinline)) void run(void);
void start(void) {
  AT(0xe000ed88) = 0xf << 20; /* the FPU */
  AT(0x40004008) = 1; /* the serial port */
  AT(0x40000008) = 0xffffffff;
  AT(0x40000000) = 1; /* the timer */
  run();
  print(ticks);
  AT(0xe000ed0c) = 0x05fa0004; /* a reset, at which QEMU ends */
  for (;;) {}
}
__attribute__((section(".vectors"))) void (*const vectors[])(void) = {
  (void (*)(void))0x20400000, start};
"""


class Result(NamedTuple):
    """What a program did.

    Attributes:
        reported: The floats that it passed to `report`.
        instructions: How many it ran within `COUNTED(...)`.
        flash, ram: Its size in bytes, with about 200 of the board's own and without its stack.
    """

    reported: np.ndarray
    instructions: int
    flash: int
    ram: int


def run(source: str, folder: Path) -> Result:
    """Runs `static void run(void)` of `source`, which may include headers from `folder`."""

    def output_of(command: str) -> str:
        done = subprocess.run(
            command.split(),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=True,
            timeout=60,
        )
        return done.stdout.decode()

    (folder / "board.c").write_text(_BOARD + source)
    output_of(f"arm-none-eabi-gcc {_FLAGS} {_STRICT} {_LINKING} board.c -o board.elf -lm")
    printed = bytes.fromhex(output_of(f"{_QEMU} -no-reboot -kernel board.elf"))
    sizes = output_of("arm-none-eabi-size board.elf").splitlines()[1]
    text, data, bss = map(int, sizes.split()[:3])
    instructions = round(int.from_bytes(printed[-4:], "big") / _TICKS_PER_INSTRUCTION)
    return Result(np.frombuffer(printed[:-4], ">f4"), instructions, text + data, data + bss)


def array(name: str, values: np.ndarray) -> str:
    """The definition of a constant array of floats."""
    numbers = ", ".join(f"{float(x).hex()}f" for x in np.float32(values).ravel())
    return f"static const float {name}[] = {{{numbers}}};\n"
