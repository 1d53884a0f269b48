"""Reads the settings that the user gives now, and imports the code that they name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fastc3po.config.settings import read_settings
from fastc3po.errors import InputError
from fastc3po.imports import import_named, names_code
from fastc3po.learning.algorithms import import_algorithm, own_setting_names
from fastc3po.risk import Custom, Profile
from fastc3po.risk.custom import Unstored
from fastc3po.risk.families import CPT, CVaR, Neutral, Pow, Wang


def read_named(given: Mapping[str, Any]) -> dict[str, Any]:
    given = {**given, "algo": import_algorithm(given.get("algo"))}
    settings = read_settings(given, own_setting_names())
    if isinstance(risk := settings.get("risk"), Unstored) and names_code(risk.name):
        settings["risk"] = _import_profile(risk.name)
    return settings


def _import_profile(name: str) -> Profile:
    profile = import_named(name, Profile)
    if isinstance(profile, Custom):
        return dataclasses.replace(profile, name=name)
    if type(profile) not in (Neutral, Wang, Pow, CVaR, CPT):
        raise InputError(f"{name} must be a fastc3po.risk.Custom(w, u), or one of our profiles.")
    return profile
