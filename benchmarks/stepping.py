"""Steps through a function that the vendor's compiler built, to count its instructions.

Memory that the binary does not hold reads as zero, so no wait for hardware lasts.
"""

MASK = 2**32 - 1
INSTRUCTION_BUFFER = 0xFFE40000
REPLAY = 4
STACK = 0xFFB80000


def signed(value, bits=32):
    return (value & (1 << bits) - 1) - ((value >> bits - 1 & 1) << bits)


def _divide(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


def _rotate(a, by):
    return a >> by % 32 | a << 32 - by % 32


# By funct7, then funct3: RV32IM, Zba and Zbb.
_OPS = {
    0: {
        0: lambda a, b: a + b,
        1: lambda a, b: a << b % 32,
        2: lambda a, b: signed(a) < signed(b),
        3: lambda a, b: a < b,
        4: lambda a, b: a ^ b,
        5: lambda a, b: a >> b % 32,
        6: lambda a, b: a | b,
        7: lambda a, b: a & b,
    },
    1: {
        0: lambda a, b: a * b,
        1: lambda a, b: signed(a) * signed(b) >> 32,
        2: lambda a, b: signed(a) * b >> 32,
        3: lambda a, b: a * b >> 32,
        4: lambda a, b: _divide(signed(a), signed(b)),
        5: _divide,
        6: lambda a, b: a - _divide(signed(a), signed(b)) * b,
        7: lambda a, b: a - _divide(a, b) * b,
    },
    4: {4: lambda a, b: a & 0xFFFF},
    5: {
        4: lambda a, b: min(a, b, key=signed),
        5: min,
        6: lambda a, b: max(a, b, key=signed),
        7: max,
    },
    16: {f: lambda a, b, f=f: (a << f // 2) + b for f in (2, 4, 6)},
    32: {
        0: lambda a, b: a - b,
        4: lambda a, b: ~(a ^ b),
        5: lambda a, b: signed(a) >> b % 32,
        6: lambda a, b: a | ~b,
        7: lambda a, b: a & ~b,
    },
    48: {1: lambda a, b: _rotate(a, -b), 5: _rotate},
}
_UNARY = {
    0: lambda a: 32 - a.bit_length(),
    1: lambda a: (a & -a).bit_length() - 1 if a else 32,
    2: int.bit_count,
    4: lambda a: signed(a, 8),
    5: lambda a: signed(a, 16),
}


def _jump_offset(word):
    bits = word >> 31 << 20 | word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE
    return signed(bits, 21)


def callees(load, start, size):
    targets = []
    for pc in range(start, start + size, 4):
        word = load(pc)
        if word & 127 == 0x6F:
            targets.append(pc + _jump_offset(word))
        elif word & 127 == 0x17 and load(pc + 4) & 127 == 0x67:
            targets.append(pc + (word & ~0xFFF) + signed(load(pc + 4) >> 20, 12) & MASK)
    return targets


class Stepper:
    def __init__(self, segments, global_pointer):
        self.memory = {at + i: byte for at, data in segments for i, byte in enumerate(data)}
        self.global_pointer = global_pointer

    def load(self, address, size=4):
        return sum(self.memory.get(address + i, 0) << 8 * i for i in range(size))

    def _issue(self, word):
        """A replay either records the instructions that follow, or issues recorded ones again."""
        if word >> 24 != REPLAY:
            self.issued += 1
        elif not word & 1:
            self.issued += word >> 4 & 63
        elif not word & 2:
            self.issued -= word >> 4 & 63

    def run(self, pc, args):
        """How many RISC-V instructions run, and how many they give to the Tensix units."""
        x = [0, 0, STACK, self.global_pointer, *[0] * 6, *args, *[0] * 32]
        self.issued = 0
        for steps in range(100_000):
            if not pc:
                return steps, self.issued
            word, here = self.load(pc), pc
            opcode, rd, funct3, funct7 = word & 127, word >> 7 & 31, word >> 12 & 7, word >> 25
            a, b, immediate = x[word >> 15 & 31], x[word >> 20 & 31], signed(word >> 20, 12)
            pc, value = pc + 4, None
            if word & 3 != 3:
                self._issue(_rotate(word, 2) & MASK)
            elif opcode in (0x37, 0x17):
                value = (word & ~0xFFF) + (here if opcode == 0x17 else 0)
            elif opcode in (0x6F, 0x67):
                value, pc = pc, here + _jump_offset(word) if opcode == 0x6F else a + immediate
            elif opcode == 0x63:
                holds = [a == b, None, signed(a) < signed(b), a < b][funct3 // 2]
                bits = word >> 31 << 12 | word << 4 & 0x800 | word >> 20 & 0x7E0 | word >> 7 & 30
                pc = here + signed(bits, 13) if holds != funct3 % 2 else pc
            elif opcode == 0x03:
                value = self.load(a + immediate & MASK, 1 << funct3 % 4)
                value = signed(value, 8 << funct3) if funct3 < 2 else value
            elif opcode == 0x23:
                address = a + (immediate & ~31 | rd) & MASK
                if address == INSTRUCTION_BUFFER:
                    self._issue(b)
                elif address <= STACK:
                    self.memory |= {address + i: b >> 8 * i & 255 for i in range(1 << funct3)}
            elif opcode == 0x13 and (funct7, funct3) == (48, 1):
                value = _UNARY[immediate & 31](a)
            elif opcode == 0x13:
                value = _OPS[funct7 if funct3 % 4 == 1 else 0][funct3](a, immediate & MASK)
            elif opcode == 0x33:
                value = _OPS[funct7][funct3](a, b)
            elif opcode not in (0x0F, 0x73):
                raise ValueError(f"unknown instruction {word:#x}")
            if value is not None and rd:
                x[rd] = value & MASK
        raise ValueError("the function does not return")
