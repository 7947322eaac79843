"""The MDP audit beside SCIP, HiGHS, QuantEcon and Storm: python benchmarks/gap.py --data FOLDER [--quick]"""

import argparse
from pathlib import Path

PARTS = ("intervals", "solving", "scale")


def main():
    from gaps import intervals, scale, solving

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds gap-suite/ and mdps/")
    parser.add_argument("--only", choices=PARTS, action="append", help="run just this part")
    parser.add_argument("--quick", action="store_true", help="one seed, short peers, and no million states")
    options = parser.parse_args()
    parts = options.only or PARTS
    if "intervals" in parts:
        if not options.data:
            parser.error("the intervals need --data")
        intervals.main(options.data, options.quick)
    for name, part in (("solving", solving), ("scale", scale)):
        if name in parts:
            print()
            part.main(options.quick)


if __name__ == "__main__":
    main()
