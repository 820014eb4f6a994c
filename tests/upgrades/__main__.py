"""A long run: `python -m tests.upgrades CASES FIRST_SEED`. It fails if a target is missed."""

import sys
from collections import Counter
from itertools import count, islice

from tests.upgrades.comparing import compare

BATCH = 200


def main(wanted, first):
    seeds = count(first)
    tally = Counter()
    while tally.total() < wanted:
        for compared in compare(list(islice(seeds, BATCH)))[: wanted - tally.total()]:
            tally[bool(compared.harm), compared.outcome] += 1
            if compared.outcome != ("blocked" if compared.harm else "clear"):
                print(compared, flush=True)
    for (is_harmful, outcome), number in sorted(tally.items()):
        print(f"{'harmful' if is_harmful else 'harmless'}, {outcome}: {number}")
    harmless = sum(number for (is_harmful, _), number in tally.items() if not is_harmful)
    uncertain = tally[True, "uncertain"] + tally[False, "uncertain"]
    blocks_too_often = tally[False, "blocked"] > 0.02 * harmless
    return tally[True, "clear"] or blocks_too_often or uncertain > 0.03 * wanted


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
