"""Building the policies of a plan, without changing those that are in use."""

import copy

from rondo import registry
from rondo.config.builder import AlgorithmConfig
from rondo.config.diff import differences, same
from rondo.config.per_policy import as_seen_by, fixed_settings
from rondo.config.policy_spec import about_policy
from rondo.maths.seeds import derive_seed
from rondo.networks.user_code import sharing
from rondo.networks.weights import clone
from rondo.policy.building import build_policy, uses_kernels, warm_up
from rondo.policy.from_checkpoint import adopt_policy, config_for_adopted
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy
from rondo.policy.scripted import RandomPolicy, ScriptedPolicy
from rondo.training.policy_plan import PolicyPlan, refuse_change, require_spaces
from rondo.training.shared_modules import SharedModules, warn_of_lost_copy


class PolicySet:
    """A plan's `policies`, and the `configs` of those with networks. Those of a `previous` set that
    still apply are kept, unchanged, and `new` has the ids of those built from settings.

    A league's snapshots that have not been taken are `blanks`: those of one learner are all one
    object, until `own` gives one its own copy."""

    def __init__(
        self, run: AlgorithmConfig, plan: PolicyPlan, previous: "PolicySet | None"
    ) -> None:
        self.plan, self.new = plan, list[str]()
        # If no policy that trained the shared modules goes on training, they take the weights of
        # the first frozen policy that starts to train.
        self._is_shared_in_use = previous is None or any(map(previous._shares, plan.trained))
        self.shared: SharedModules = SharedModules(
            previous.shared if previous else None, copy=not self._is_shared_in_use
        )
        self.configs: dict[str, AlgorithmConfig] = {}
        self.policies: dict[str, Policy] = {}
        self.blanks, first_blanks = set[str](), dict[str, str]()
        for policy_id, spec in plan.specs.items():
            is_untaken = previous is None or policy_id not in previous.neural
            owner = plan.benched_owner(policy_id) if is_untaken and spec.act is None else None
            first = policy_id if owner is None else first_blanks.setdefault(owner, policy_id)
            if owner is not None and same(spec, plan.specs[first]):
                self.blanks.add(policy_id)
            with about_policy(policy_id):
                if policy_id in self.blanks and first != policy_id:
                    self.policies[policy_id] = self.policies[first]
                    self.configs[policy_id] = self.configs[first]
                elif spec.act is None:
                    self.policies[policy_id] = self._neural(run, policy_id, previous)
                elif isinstance(spec.act, str):
                    self.policies[policy_id] = RandomPolicy(*plan.spaces_of(policy_id))
                else:
                    spaces = plan.spaces_of(policy_id)
                    self.policies[policy_id] = ScriptedPolicy(policy_id, spec.act, *spaces)
        self.neural: dict[str, NeuralPolicy] = {
            policy_id: policy
            for policy_id, policy in self.policies.items()
            if isinstance(policy, NeuralPolicy) and policy_id not in self.blanks
        }
        if self.new:
            self.shared.refuse_other_sharing({p: [one.network] for p, one in self.neural.items()})
        self.sharers = [one for one in self.neural.values() if self.shared.are_in(one.network)]

    def own(self, policy_id: str) -> None:
        """Make sure that a policy's weights are its own, before they change or it plays."""
        if policy_id in self.blanks:
            self.neural[policy_id] = self.policies[policy_id] = self._copy_of_blank(policy_id)
            self.blanks.remove(policy_id)

    def _copy_of_blank(self, policy_id: str) -> NeuralPolicy:
        policy = copy.deepcopy(self.policies[policy_id])
        assert isinstance(policy, NeuralPolicy)
        policy.policy_id, policy.config = policy_id, self.configs[policy_id]
        return policy

    def _shares(self, policy_id: str) -> bool:
        """Whether a policy trains, and is given the run's own instances of the shared modules."""
        is_built = policy_id in self.plan.trained and self.plan.specs[policy_id].checkpoint is None
        return is_built and bool(self.configs[policy_id].shared_modules)

    def _neural(self, run: AlgorithmConfig, policy_id: str, previous: "PolicySet | None") -> Policy:
        plan, spec, trains = self.plan, self.plan.specs[policy_id], policy_id in self.plan.trained
        kept = previous._kept(policy_id, plan) if previous else None
        if spec.checkpoint is None:
            config = as_seen_by(run, spec)
            if type(config) is not type(run):
                registry.note_algorithm(type(config))
            config.settings.check()
            policy = kept or self._build(config, policy_id)
        else:
            env_spec, agent = plan.mapping.env_spec, plan.mapping.examples[policy_id]
            policy = kept or adopt_policy(spec, run, env_spec, agent)
            config = config_for_adopted(policy, spec, run, trains)
            config.settings.check()
        if previous is not None and kept is not None:
            if (before := previous.configs[policy_id]).settings is not config.settings:
                changes = differences(fixed_settings(before), fixed_settings(config))
                for key, pair in changes.items():
                    refuse_change(policy_id, key, *pair)
            require_spaces(policy_id, kept, plan.spaces_of(policy_id))
            may_share = spec.checkpoint is None and config.module and config.shared_modules
            if may_share and trains != (policy_id in previous.plan.trained):
                policy = self._rebuild(config, policy_id, kept)
        kernels = uses_kernels(config.settings, policy.network, policy.env_to_module.output_space)
        if kernels != policy.kernels:
            policy = copy.copy(policy)
            policy.kernels = kernels
        if policy is not kept:
            warm_up(policy)
        self.configs[policy_id], policy.policy_id = config, policy_id
        return policy

    def _build(self, config: AlgorithmConfig, policy_id: str) -> NeuralPolicy:
        """A frozen policy gets copies of the shared modules, which would otherwise change it."""
        mapping, shared = self.plan.mapping, self.shared.for_settings(config.settings)
        self.new.append(policy_id)
        with sharing(shared if policy_id in self.plan.trained else clone(shared)):
            seed = derive_seed(config.seed, "weights", policy_id)
            return build_policy(config, mapping.env_spec, mapping.examples[policy_id], seed)

    def _rebuild(self, config: AlgorithmConfig, policy_id: str, old: NeuralPolicy) -> NeuralPolicy:
        """The same policy with its own copies of the shared modules, or with the shared ones."""
        policy, state = self._build(config, policy_id), old.get_state()
        names, built = self.shared.names_in(policy.network), policy.network.get_state()
        if names and self._is_shared_in_use:
            state["network"] |= {name: built[name] for name in names}
            warn_of_lost_copy(policy_id)
        self._is_shared_in_use |= bool(names)
        policy.set_state(state)
        return policy

    def _kept(self, policy_id: str, plan: PolicyPlan) -> NeuralPolicy | None:
        """This set's policy of that id, unless `plan` asks for another in its place."""
        before, spec = self.plan.specs.get(policy_id), plan.specs[policy_id]
        if before is None or before.act is not None or before.origin != spec.origin:
            return None
        for place in "env_to_module", "module_to_env", "overrides":
            if not same(old := getattr(before, place), new := getattr(spec, place)):
                refuse_change(policy_id, place, old, new)
        if policy_id in self.blanks:
            return self._copy_of_blank(policy_id)
        return self.neural[policy_id]
