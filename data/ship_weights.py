"""Train one of the paper's models, write its adapter into data/weights, and print its validation accuracy."""

import argparse

from dynattn_lite.lab import Lab, Predict, metrics
from dynattn_lite.lab.studies.profiles import SHIPPED
from dynattn_lite.lab.victims.shipped import ship

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("victim", choices=SHIPPED)
    victim = SHIPPED[parser.parse_args().victim]
    print(f"wrote {ship(victim).name}")

    assert victim.data is not None
    validation = victim.data.part("validation")
    records = Lab("runs/weights").run(Predict(victim, validation, n=validation.count()))
    print(f"validation accuracy: {metrics.accuracy(records)}")
