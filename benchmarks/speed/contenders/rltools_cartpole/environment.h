// Gymnasium's CartPole-v1 for RLtools, which has neither a CartPole nor discrete actions.
// The sign of one continuous action chooses the direction of the push.
#include <cmath>
#include <rl_tools/rl/environments/environments.h>
#include <rl_tools/rl/environments/operations_generic.h>

namespace cartpole {
constexpr float GRAVITY = 9.8f, POLE_MASS = 0.1f, TOTAL_MASS = 1.1f, HALF_POLE = 0.5f;
constexpr float FORCE = 10.0f, DT = 0.02f, MAX_POSITION = 2.4f, MAX_ANGLE = 12 * M_PI / 180;

struct State { float position, velocity, angle, angular_velocity; };
struct Parameters {};
struct Observation { static constexpr unsigned long DIM = 4; };

template <typename Real, typename Index>
struct Env : rl_tools::rl::environments::Environment<Real, Index> {
    using T = Real;
    using TI = Index;
    using State = cartpole::State;
    using Parameters = cartpole::Parameters;
    using Observation = cartpole::Observation;
    using ObservationPrivileged = cartpole::Observation;
    static constexpr TI ACTION_DIM = 1;
    static constexpr TI EPISODE_STEP_LIMIT = 500;
};

inline State advanced(const State& now, bool to_the_right) {
    const float sine = std::sin(now.angle), cosine = std::cos(now.angle);
    const float swing = POLE_MASS * HALF_POLE * now.angular_velocity * now.angular_velocity * sine;
    const float thrust = ((to_the_right ? FORCE : -FORCE) + swing) / TOTAL_MASS;
    const float inertia = HALF_POLE * (4.0f / 3 - POLE_MASS * cosine * cosine / TOTAL_MASS);
    const float angular = (GRAVITY * sine - cosine * thrust) / inertia;
    const float linear = thrust - POLE_MASS * HALF_POLE * angular * cosine / TOTAL_MASS;
    return {now.position + DT * now.velocity, now.velocity + DT * linear,
            now.angle + DT * now.angular_velocity, now.angular_velocity + DT * angular};
}
}  // namespace cartpole

template <typename T, typename TI>
using ENVIRONMENT_FACTORY = cartpole::Env<T, TI>;

// The overloads through which RLtools drives an env.
namespace rl_tools {
template <typename Device, typename T, typename TI>
void malloc(Device&, const cartpole::Env<T, TI>&) {}

template <typename Device, typename T, typename TI>
void free(Device&, const cartpole::Env<T, TI>&) {}

template <typename Device, typename T, typename TI>
void init(Device&, const cartpole::Env<T, TI>&) {}

template <typename Device, typename T, typename TI>
void initial_parameters(Device&, const cartpole::Env<T, TI>&, cartpole::Parameters&) {}

template <typename Device, typename T, typename TI, typename Rng>
void sample_initial_parameters(Device&, const cartpole::Env<T, TI>&, cartpole::Parameters&, Rng&) {}

template <typename Device, typename T, typename TI>
void initial_state(Device&, const cartpole::Env<T, TI>&, const cartpole::Parameters&,
                   cartpole::State& state) {
    state = {0, 0, 0, 0};
}

template <typename Device, typename T, typename TI, typename Rng>
void sample_initial_state(Device& device, const cartpole::Env<T, TI>&, const cartpole::Parameters&,
                          cartpole::State& state, Rng& rng) {
    auto draw = [&] { return random::uniform_real_distribution(device.random, -0.05f, 0.05f, rng); };
    state = {draw(), draw(), draw(), draw()};
}

template <typename Device, typename T, typename TI, typename Spec, typename Rng>
T step(Device&, const cartpole::Env<T, TI>&, const cartpole::Parameters&,
       const cartpole::State& state, const Matrix<Spec>& action, cartpole::State& next, Rng&) {
    next = cartpole::advanced(state, get(action, 0, 0) > 0);
    return cartpole::DT;
}

template <typename Device, typename T, typename TI, typename Spec, typename Rng>
T reward(Device&, const cartpole::Env<T, TI>&, const cartpole::Parameters&, const cartpole::State&,
         const Matrix<Spec>&, const cartpole::State&, Rng&) {
    return 1;
}

template <typename Device, typename T, typename TI, typename Spec, typename Rng>
void observe(Device&, const cartpole::Env<T, TI>&, const cartpole::Parameters&,
             const cartpole::State& state, const cartpole::Observation&, Matrix<Spec>& obs, Rng&) {
    set(obs, 0, 0, state.position);
    set(obs, 0, 1, state.velocity);
    set(obs, 0, 2, state.angle);
    set(obs, 0, 3, state.angular_velocity);
}

template <typename Device, typename T, typename TI, typename Rng>
bool terminated(Device&, const cartpole::Env<T, TI>&, const cartpole::Parameters&,
                const cartpole::State& state, Rng&) {
    return std::abs(state.position) > cartpole::MAX_POSITION ||
           std::abs(state.angle) > cartpole::MAX_ANGLE;
}
}  // namespace rl_tools
