"""The grouping of a fit with known labels."""

from attrs import frozen

from mixsel.model import Dataset, Groups, Step
from mixsel.model.keys import SEPARATION
from mixsel.plugin import Context, Grouping, guard_part, option
from mixsel_plugins.covariates.family import KNOWN_COUNT


@frozen(kw_only=True)
class KnownClasses(Grouping):
    """Another grouping, for which two known classes are distinct however much they overlap."""

    name = "known-classes"

    grouping: Grouping = option("none", "Tests the pairs that include a further class.")

    @property
    def vetoes(self) -> bool:
        return self.grouping.vetoes

    @property
    def handles_missing(self) -> bool:
        return True

    def __call__(self, step: Step, data: Dataset, ctx: Context) -> Groups:
        groups = guard_part(self.grouping)(step, data, ctx)
        if (known_count := step.mixture.shared.get(KNOWN_COUNT)) is None:
            return groups
        if not groups.all_distinct:
            ctx.keep(SEPARATION, "overlapping")
        evidence = tuple(test for test in groups.evidence if max(test.pair) >= known_count)
        return Groups(clusters=tuple(range(step.n_components)), evidence=evidence)

    def objection(self, step: Step, data: Dataset, ctx: Context) -> tuple[int, ...]:
        known_count = step.mixture.shared.get(KNOWN_COUNT, 0)
        if step.n_components == known_count:
            return ()
        components = guard_part(self.grouping).objection(step, data, ctx)
        if not components or max(components) >= known_count:
            return components
        return next((test.pair for test in self(step, data, ctx).evidence if not test.distinct), ())
