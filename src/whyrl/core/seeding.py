"""Independent random streams from one seed, so that drawing from one never affects another."""

import hashlib

# Many environments hand their seed to libraries that take only a signed 32-bit number.
SEED_LIMIT = 2**31


def derive_seed(seed: int, purpose: str) -> int:
    """Return a seed below `SEED_LIMIT` that depends only on `seed` and the label `purpose`.

    Changing a label changes the results of every seeded run that uses it.
    """
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return int.from_bytes(digest[:8], "little") % SEED_LIMIT
