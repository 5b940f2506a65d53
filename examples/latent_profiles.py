"""A latent profile analysis, from a questionnaire file to the table and figure for a paper.

    python examples/latent_profiles.py

It writes its files to the working directory. The same analysis from the command line:

    mixsel fit survey.csv -p lpa -k 1:4 --family EEI --family VVI --na -99 --exclude age \\
        --bootstrap 19 --table fit.tex --plot profiles.pdf
"""

import csv

import numpy as np

import mixsel

ITEMS = ["interest", "effort", "belonging", "worry", "boredom"]
PROFILES = {
    "engaged": (0.45, [5.6, 5.4, 5.3, 2.5, 2.3]),
    "strained": (0.35, [4.8, 5.5, 3.4, 5.4, 3.3]),
    "detached": (0.20, [2.6, 2.7, 3.2, 3.3, 5.5]),
}


def write_survey(path, student_count=300):
    """Simulated responses to seven-point items. Some are missing, or coded -99 for refused."""
    rng = np.random.default_rng(0)
    weights, means = map(np.array, zip(*PROFILES.values(), strict=True))
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["student", "school", "age", *ITEMS])
        for student, profile in enumerate(rng.choice(3, student_count, p=weights), 1):
            scores = rng.normal(means[profile], 0.8).round().clip(1, 7).astype(int)
            responses = [rng.choice([score, "", -99], p=[0.96, 0.03, 0.01]) for score in scores]
            school = rng.choice(["north", "south"], p=[0.7, 0.3] if profile == 0 else [0.4, 0.6])
            writer.writerow(
                [student, school, round(rng.normal(15 + profile / 2, 1), 1), *responses]
            )


write_survey("survey.csv")

# Every row with a response is used. The student id and the school are excluded automatically.
families = ["EEI", "VVI"]  # tidyLPA's models 1 and 2; the default adds models 3 and 6
result = mixsel.select("survey.csv", "lpa", k=range(1, 5), family=families, na=-99, exclude="age")

# The likelihood-ratio tests, standard errors and stability. Use 999 replicates for a paper.
result = result.bootstrap(19)
print(result.report())

result.write_table("fit.tex")  # or .csv, .xlsx, .md
result.bootstrap_tables()["errors"].write("estimates.xlsx")
result.unclustered().write("covariates.md")
result.plot("profile", standardise=False).figure.savefig("profiles.pdf")
result.write_labels("survey-profiles.csv")

# The four-profile model is on the path, so it needs no refit.
print(result.take(4, "EEI").distinguishing())
