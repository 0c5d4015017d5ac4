"""A group of one runner in this process, with no learner behind it."""

from rondo.callbacks import Hooks
from rondo.sampling.faults import Supervisor
from rondo.sampling.mapping import resolve_mapping
from rondo.sampling.policy_collector import CollectorSpec
from rondo.sampling.spec import RunnerSpec
from rondo.sampling.starting import start_runners

POLICY = "default_policy"


def policy_of(config):
    with config.build() as algo:
        return algo.get_policy()


def group_for(config, policy, data_spec):
    group = start_runners(RunnerSpec.of(config, Hooks([], {})), Supervisor(config.settings))
    install(group, config, policy, data_spec)
    return group


def install(group, config, policy, data_spec):
    mapping = resolve_mapping(config.settings, group.env_spec)
    group.install({POLICY: CollectorSpec(policy, True, data_spec)}, mapping)


def tables_of(group, lengths):
    """The tables of one fragment of each length, but for those that closed no row."""
    fragments = [group.sample(length, [POLICY], 0)[0] for length in lengths]
    return [fragment.tables[POLICY] for fragment in fragments if fragment.tables]
