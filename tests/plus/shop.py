"""A small shop whose texts and customers both hint at each product's class."""

import numpy as np
import pandas as pd

import otgnet_jax as otg

PLUS = otg.Config(method="otgnet-plus")
CLASSES = ("tea", "jam", "bikes")


def words(name, count):
    letters = np.random.default_rng(list(name.encode())).choice(
        list("abcdefghijklmnop"), (count, 7)
    )
    return ["".join(word) for word in letters]


def shop(seed=0, classes=CLASSES, size=300, telling=0.6, loyal=0.75, month="2026-01"):
    """The log, and the items with every true label. `telling` of the texts show their class."""
    rng = np.random.default_rng([seed, *month.encode()])
    label = rng.choice(classes, size)
    own, common = {name: words(name, 12) for name in classes}, words("common", 40)
    first = [rng.choice(own[name] if rng.random() < telling else common) for name in label]
    text = [" ".join([word, *rng.choice(common, 2)]) for word in first]
    ids = pd.Index([f"{month}/{number:03}" for number in range(size)], name="item")
    touched = rng.permutation(np.arange(5 * size) % size)
    taste = np.where(rng.random(5 * size) < loyal, label[touched], rng.choice(classes, 5 * size))
    time = pd.Timestamp(month) + pd.to_timedelta(rng.integers(27 * 86400, size=5 * size), "s")
    user = [f"{name}-{rng.integers(40)}" for name in taste]
    log = pd.DataFrame({"user": user, "item": ids[touched], "time": time})
    return log, pd.DataFrame({"label": label, "text": text}, ids)


def learn(folder, log, items, shown, config=PLUS, out=None):
    """Builds and runs with the labels that the mask `shown` leaves."""
    otg.build(log, items.assign(label=items.label.where(shown, "")).reset_index(), folder)
    return otg.run(folder, config, out=out)


def checked(result, items):
    """The unlabelled items' predictions, with a column that says whether each is right."""
    table = result.predictions.query("split == 'unlabelled'").set_index("node")
    return table.assign(right=table.predicted == items.label[table.index])
