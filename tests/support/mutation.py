"""Random byte mutations for fuzzing."""

BOUNDARY_VALUES = [
    *(
        b"\x00",
        b"\xff",
        b"\x80",
        b"\xff" * 9 + b"\x01",
        b"\xfe\xff\xff\xff\x0f",
        b"\xff\xff\xff\x7f",
    ),
    *(
        b"-1",
        b"0",
        b"1e999",
        b"9" * 30,
        b"99999",
        b"null",
        b'""',
        b"[]",
        b"{}",
        b"NaN",
        b"\\",
        b"\n",
    ),
    *(b"[" * 5_000, b'{"a":' * 5_000, b"\\ud800"),
]


def mutate_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 6])):
        # Bias the offset toward the start, which contains the headers.
        offset = rng.randrange(min(len(content), rng.choice([200, 1 << 30])) + 1)
        replacement = rng.choice(
            [
                rng.choice(BOUNDARY_VALUES),
                rng.randbytes(1),
                bytes([rng.randrange(12)]),
                b"",
                content[offset : offset + 20],
            ]
        )
        content[offset : offset + rng.choice([len(replacement)] * 4 + [0, 1, 4, 1 << 30])] = (
            replacement
        )
    return bytes(content)
