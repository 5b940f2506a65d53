"""A customer segmentation, from the fit to a saved model to scoring new rows.

    python examples/segmentation.py

It writes its files to the working directory. The same from the command line:

    mixsel fit customers.csv --transform log --save segments.json
    mixsel predict segments.json new-customers.csv --labels scored.csv
"""

import csv

import numpy as np

import mixsel

COLUMNS = ["days_between_orders", "basket_value", "minutes_per_visit"]
SEGMENTS = {
    "regular": (0.5, [9, 35, 4], "app"),
    "occasional": (0.35, [70, 55, 12], "web"),
    "wholesale": (0.15, [20, 600, 6], "phone"),
}


def write_customers(path, customer_count, seed):
    """Simulated customers with lognormal values, 2% of which are missing."""
    rng = np.random.default_rng(seed)
    weights, medians, channels = zip(*SEGMENTS.values(), strict=True)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["customer", "channel", *COLUMNS])
        for number, segment in enumerate(rng.choice(3, customer_count, p=weights)):
            values = rng.lognormal(np.log(medians[segment]), 0.35).round(2)
            cells = [value if rng.random() > 0.02 else "" for value in values]
            channel = channels[segment] if rng.random() < 0.6 else rng.choice(channels)
            writer.writerow([f"C{seed}{number:05}", channel, *cells])


write_customers("customers.csv", 1500, seed=1)
write_customers("new-customers.csv", 200, seed=2)

# The values are right-skewed, so cluster their logarithms. Results are in the original units.
result = mixsel.select("customers.csv", transform="log")
print(result.report())
result.save("segments.json")

# The saved file holds the model and its transforms, but no customer rows.
model = mixsel.load("segments.json")
model.write_labels("scored.csv", "new-customers.csv")

segments = model.predict("new-customers.csv")
is_uncertain = model.predict_proba("new-customers.csv").max(axis=1) < 0.9
sizes = np.bincount(segments[segments >= 0])
print(f"New customers by segment: {sizes}; uncertain: {is_uncertain.sum()}.")

# A drop in the mean log-density indicates drift, and that the model should be refitted.
density = np.nanmean(model.log_density("new-customers.csv"))
print(
    f"Mean log-density {density:.2f}, against {model.log_likelihood / model.data.n:.2f} at the fit."
)
