/* A simulator: park a cart of 20 kg at the origin, with up to 50 N. train.c and train.py run it. */

#include <fastrl.h>
#include <stddef.h>

static const double mass = 20, seconds = 0.1, least_force = -50, most_force = 50;

typedef struct {
  double position, velocity; /* In metres, and metres a second. */
} State;

static void observe(fastrl_copy* copy) {
  const State* state = copy->state;
  copy->observation[0] = state->position;
  copy->observation[1] = state->velocity;
}

static const char* reset(fastrl_copy* copy) {
  State* state = copy->state;
  state->position = 4 * copy->uniform(copy->random) - 2;
  observe(copy);
  return NULL;
}

static const char* step(fastrl_copy* copy) {
  State* state = copy->state;
  const double force = copy->action[0] + copy->normal(copy->random);
  state->velocity += seconds * force / mass;
  state->position += seconds * state->velocity;
  copy->reward = -seconds * (state->position * state->position + 2e-4 * force * force);
  observe(copy);
  return NULL;
}

const fastrl_env cart = {
    .version = FASTRL_API_VERSION,
    .observations = {.size = 2},
    .actions = {.size = 1, .low = &least_force, .high = &most_force},
    .reset = reset,
    .step = step,
    .state_bytes = sizeof(State),
    .time_limit = 50,
    .thread_safe = 1,
};
