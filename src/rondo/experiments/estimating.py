"""`rondo.estimate`: a policy's value, from a table or a dataset."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from rondo.config.fields import checked, flag, number, whole
from rondo.config.inputs import column_roles, data_source, is_table
from rondo.envs.spaces import same_form
from rondo.errors import ConfigError, logger
from rondo.estimation.estimates import estimate_on
from rondo.offline.forms import DataForm
from rondo.offline.log import Log
from rondo.offline.minari_dataset import Dataset
from rondo.offline.tables import announce, read_table
from rondo.policy.policy import Policy
from rondo.policy.scripted import ScriptedPolicy
from rondo.training.threads import one_thread


def estimate(
    policy: Policy | str | os.PathLike[str] | Callable[[Any], Any],
    data: Any,
    *,
    columns: Mapping[str, Any] | None = None,
    gamma: float = 1.0,
    explore: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Estimate a policy's return from a log of another policy's decisions.

    Args:
        policy: a `Policy`, the path of one or of a run, or a function from a row's observation to
            an action, both in the log's own values.
        data: as the setting `input_`.
        columns: as the setting. A role that it lacks has the column that the policy learnt with.
        gamma: the discount of each step.
        explore: whether to score the policy that samples its actions, not the greedy one.
        seed: that of the fits and the bootstrap.

    Returns:
        `wis` (weighted importance sampling), `fqe` (fitted Q evaluation), `dr` (doubly robust),
        `logged` (the log's own mean return) and `gain` (`dr` less that), each a `value` with the
        `low` and `high` ends of a 95% interval. `trusted` is False if the log says too little of
        the policy; `notes` say why, and are logged as warnings too. Also `effective_sample_size`,
        `episodes`, `unsupported_share`, and `behaviour`, which is "logged" or "fitted".

    Raises:
        ConfigError: the log cannot be read, or does not fit the policy.
    """
    if not 0 <= checked("gamma", gamma, number) <= 1:
        raise ConfigError(f"gamma is from 0 to 1, not {gamma}.")
    source = checked("data", data, data_source)
    roles = checked("columns", columns or {}, column_roles)
    explore, seed = checked("explore", explore, flag), checked("seed", seed, whole, least=0)
    if isinstance(policy, str | os.PathLike):
        policy = Policy.from_checkpoint(policy)
    if isinstance(policy, Policy):
        log = _read(source, roles, _form_of(policy))
    elif callable(policy):
        log = _read(source, roles, None)
        policy = _scripted(policy, log.form)
    else:
        raise ConfigError(f"estimate takes a Policy, a path or a function, not {policy!r}.")
    with one_thread():
        found = estimate_on(policy, log, gamma, explore, seed)
    for note in found["notes"]:
        logger.warning("%s", note)
    return found


def _form_of(policy: Policy) -> DataForm:
    observations, actions, form = policy.observation_space, policy.action_space, policy.data_form
    if observations is None:
        raise ConfigError("Give the policy's first ObservationLambda an input_space.")
    is_current = form and same_form(observations, form.obs.space) and actions == form.actions.space
    return form if form and is_current else DataForm.of(observations, actions)


def _read(source: Any, columns: dict[str, Any], form: DataForm | None) -> Log:
    if not is_table(source):
        if columns:
            raise ConfigError(f"columns is for tables, and {source} is none.")
        log = Dataset(source).to_log()
        found = log.form.obs.space, log.form.actions.space
        if form and not (same_form(found[0], form.obs.space) and found[1] == form.actions.space):
            wanted = form.obs.space, form.actions.space
            raise ConfigError(f"{source} has the spaces {found}, and the policy has {wanted}.")
        return log
    if form is None:
        log = read_table(source, columns, (None, None), translates=True)
        announce(log)
        return log
    roles = {**form.columns, **columns}
    optional = {"new_obs", "terminateds"} - columns.keys()  # The log of a server has neither.
    return read_table(source, roles, (form.obs, form.actions), form.translates, optional=optional)


def _scripted(function: Callable[[Any], Any], form: DataForm) -> ScriptedPolicy:
    def in_own_values(obs: Any) -> Any:
        row = form.obs.decode(obs)
        is_alone = len(form.obs.fields) == 1 and form.obs.fields[0].kind != "list"
        return form.actions.encode(function([row] if is_alone else row))

    script = in_own_values if form.translates else function
    name = getattr(function, "__name__", "function")
    return ScriptedPolicy(name, script, form.obs.space, form.actions.space)
