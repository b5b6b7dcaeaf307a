"""The numbers that stand for a missing label and for the parts of the split."""

NO_LABEL = -1
TRAIN, VAL, TEST, UNLABELLED, UNASSIGNED = range(5)
SPLIT_NAMES = ("train", "val", "test", "unlabelled")
