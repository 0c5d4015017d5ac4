"""A custom loss: PPO's own, plus a penalty on the size of the policy's weights."""

from rondo import PPOConfig
from rondo.algorithms import PPOLearner


class PenalisedPPO(PPOLearner):
    def loss(self, batch):
        loss, metrics = super().loss(batch)
        squares = sum(weight.square().sum() for weight in self.network.encoder.parameters())
        # Each metric appears, averaged, in the result.
        return loss + 1e-3 * squares, {**metrics, "weight_norm": squares.sqrt()}


def main() -> None:
    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .learners(learner_class=PenalisedPPO)
        .training(train_batch_size=1024, num_epochs=4)
        .debugging(seed=0)
    )
    with config.build() as algo:
        for _ in range(6):
            result = algo.train()
            mean = result["env_runners"]["episode_return_mean"]
            norm = result["learners"]["default_policy"]["weight_norm"]
            print(f"return {mean:5.1f}, weight norm {norm:.2f}")


if __name__ == "__main__":
    main()
