# PPO with a bonus for novelty, on an env whose reward is -1 until the car reaches the flag.
algorithm: PPO
env: MountainCar-v0
learner: [RandomNetworkDistillation]
