"""The names of a fit's parameters."""

import numpy as np

from pyjm.fits.record import Record


def random_names(record: Record) -> list[str]:
    names = [f"{marker.name}: {name}" for marker in record.markers for name in marker.random_names]
    return names + ["frailty"] * bool(record.hazard and record.hazard.has_frailty)


def block_names(record: Record) -> dict[str, list[str]]:
    markers, hazard = record.markers, record.hazard
    rows, columns = np.tril_indices(len(random_names(record)))
    longitudinal = {
        "betas": [name for marker in markers for name in marker.beta_names],
        "sigmas": [f"{marker.name}: sigma" for marker in markers if marker.family.has_sigma],
        "shapes": [f"{m.name}: {shape.name}" for m in markers for shape in m.family.shapes],
        "D": [f"D[{i + 1}, {j + 1}]" for i, j in zip(rows, columns, strict=True)],
    }
    if hazard is None:
        return longitudinal
    strata = [f": {stratum}" * bool(stratum) for stratum in hazard.event.strata]
    sizes = [len(level) for level in hazard.baseline.levels]
    return {
        "gammas": list(hazard.event.names),
        "alphas": hazard.alpha_names,
        **longitudinal,
        "bs_gammas": [
            f"bs_gamma{j + 1}{s}"
            for s, size in zip(strata, sizes, strict=True)
            for j in range(size)
        ],
        "tau_bs_gammas": [f"tau_bs_gammas{s}" for s in strata if hazard.baseline.kind.is_penalised],
    }
