"""The names of a fit's parameters."""

from collections.abc import Sequence

from pyjm.design.binary import BinaryModel
from pyjm.design.hazard import HazardModel
from pyjm.design.joint_errors import ErrorsModel
from pyjm.design.outcomes import MarkerModel
from pyjm.errors import InputError, listing
from pyjm.fits.record import Record

Blocks = dict[str, list[str]]


def random_names(record: Record) -> list[str]:
    names = [f"{marker.name}: {name}" for marker in record.markers for name in marker.random_names]
    return names + ["frailty"] * bool(record.hazard and record.hazard.has_frailty)


def block_names(record: Record) -> Blocks:
    blocks: Blocks = {}
    if event := record.event:
        blocks |= {"gammas": event.gamma_names, "alphas": event.alpha_names}
    if record.binary:
        blocks |= _of_link(record.binary)
    if record.markers:
        blocks |= _of_markers(record.markers, len(random_names(record)))
    if record.errors:
        blocks |= _of_errors(record.errors, record.markers)
    if record.hazard:
        blocks |= _of_baseline(record.hazard)
    return blocks


def check_names(record: Record) -> None:
    """A name must find one parameter, in a prior or in a table."""
    blocks = block_names(record)
    coefficients = [n for block in ("gammas", "alphas", "betas") for n in blocks.get(block, ())]
    record.priors.check_names(coefficients)
    others = [name for block in ("thetas", "delta", "nu_link") for name in blocks.get(block, ())]
    if taken := [name for name in others if name in coefficients]:
        raise InputError(
            f"The model has a parameter called {listing(taken)}, and so cannot have a covariate of "
            f"that name. Rename the column, or write I({taken[0].rpartition(' ')[2]})."
        )


def _triangle(labels: Sequence[object]) -> list[str]:
    """A symmetric matrix's lower triangle, row by row."""
    return [f"{row}, {column}" for i, row in enumerate(labels) for column in labels[: i + 1]]


def _of_markers(markers: Sequence[MarkerModel], q: int) -> Blocks:
    return {
        "betas": [name for marker in markers for name in marker.beta_names],
        "sigmas": [f"{marker.name}: sigma" for marker in markers if marker.family.has_sigma],
        "shapes": [f"{m.name}: {shape.name}" for m in markers for shape in m.family.shapes],
        "D": [f"D[{pair}]" for pair in _triangle(range(1, q + 1))],
    }


def _of_errors(errors: ErrorsModel, markers: Sequence[MarkerModel]) -> Blocks:
    names, levels = [markers[k].name for k in errors.outcomes], errors.level_names
    given = [f" | {level}" * bool(level) for level in levels]
    cells = [f"{name} at {level}" for level in errors.levels for name in names]
    blocks = {
        "thetas": [f"{name}: theta" for name in names if errors.law.skew],
        "nu": ["nu"] * errors.law.has_tails,
        "Sigma": [f"Sigma[{pair}{level}]" for level in given for pair in _triangle(names)],
        "implied": [f"Cov[{pair}]" for pair in _triangle(cells) if errors.is_schedule],
    }
    return {block: names for block, names in blocks.items() if names}


def _of_link(binary: BinaryModel) -> Blocks:
    has = {"delta": binary.link.skew, "nu_link": binary.link.has_tails}
    return {name: [name] for name in has if has[name]}


def _of_baseline(hazard: HazardModel) -> Blocks:
    strata = [f": {stratum}" * bool(stratum) for stratum in hazard.event.strata]
    sizes = [len(level) for level in hazard.baseline.levels]
    return {
        "bs_gammas": [
            f"bs_gamma{j + 1}{s}"
            for s, size in zip(strata, sizes, strict=True)
            for j in range(size)
        ],
        "tau_bs_gammas": [f"tau_bs_gammas{s}" for s in strata if hazard.baseline.kind.is_penalised],
    }
