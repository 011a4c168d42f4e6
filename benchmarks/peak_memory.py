"""Peak tensor memory of a defended forward pass over a stock one: ModernBERT-base's shape, 4,096 tokens, float32.

Weights are random, which changes no size. Bytes are counted, not sampled, so one pass of each is exact.
"""

from passes import memory_rows
from report import device_label, options, show


def main() -> None:
    settings = options(__doc__, tokens=4096)
    rows = []
    for device in settings.devices:
        for row in memory_rows(device, settings.tokens):
            rows.append({"device": device_label(device), **row})
    show("peak_memory", rows, settings.save)


if __name__ == "__main__":
    main()
