"""The example data. data/README.md gives their source, licence and columns."""

from importlib.resources import files

import pandas as pd

from pyjm.errors import check_choice

_PBC_LEVELS = {
    "status": ["alive", "transplanted", "dead"],
    "drug": ["placebo", "D-penicil"],
    "sex": ["male", "female"],
    "ascites": ["No", "Yes"],
    "hepatomegaly": ["No", "Yes"],
    "spiders": ["No", "Yes"],
    "edema": ["No edema", "edema no diuretics", "edema despite diuretics"],
}


def _read(name: str, dtypes: dict[str, pd.CategoricalDtype] | None = None) -> pd.DataFrame:
    with files("pyjm").joinpath(f"data/{name}.csv").open("rb") as file:
        return pd.read_csv(file, dtype=dtypes)


def _pbc_visits() -> pd.DataFrame:
    factors = {name: pd.CategoricalDtype(levels) for name, levels in _PBC_LEVELS.items()}
    return _read("pbc2", factors)


def _pbc_subjects() -> pd.DataFrame:
    return _pbc_visits().drop_duplicates("id", ignore_index=True)


def _fetal_births() -> pd.DataFrame:
    return _read("simulated_births")


def _fetal_scans() -> pd.DataFrame:
    return _read("simulated_scans").merge(_fetal_births().drop(columns="macrosomia"), on="id")


_DATASETS = {
    "pbc2": _pbc_visits,
    "pbc2.id": _pbc_subjects,
    "fetal": _fetal_scans,
    "fetal.id": _fetal_births,
}


def load_data(name: str) -> pd.DataFrame:
    """Load a fresh copy of an example table, as R's ``data()`` does.

    Parameters
    ----------
    name
        ``"pbc2"``: 1,945 visits of 312 patients in the Mayo Clinic trial of primary biliary
        cirrhosis. ``"pbc2.id"``: each patient's first row.

        ``"fetal"``: the ultrasound scans of 1,474 **simulated** pregnancies. ``"fetal.id"``:
        their births, with the event ``macrosomia``. No row describes a real person.
    """
    check_choice("data set", name, _DATASETS)
    return _DATASETS[name]()
