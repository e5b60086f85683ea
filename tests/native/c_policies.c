/* The kept policy files: their actions, their damaged forms, and bad arguments. */

#include "c_check.h"

enum { MOST = 1 << 14 };

/* A sanitizer calls this at each allocation. Without one, the count stays at 0. */
static volatile int allocations;
void __sanitizer_malloc_hook(const volatile void* memory, size_t size) {
  allocations += memory && size;
}

static FILE* open_kept(const char* folder, const char* name, const char* extension, char* path) {
  snprintf(path, FILENAME_MAX, "%s/%s.%s", folder, name, extension);
  FILE* file = fopen(path, "rb");
  CHECK(file != NULL);
  return file;
}

static int read_numbers(FILE* file, double* numbers, int64_t size) {
  while (size && fscanf(file, "%lf", numbers++) == 1) --size;
  return !size;
}

/* Each line of `cases` has an observation, a mask, and the action that Python gave. */
static void check_actions(fastrl_policy* policy, FILE* cases) {
  static double observation[MOST], flags[MOST], expected[MOST], action[MOST];
  static uint8_t mask[MOST];
  int64_t n, k, m, lines = 0;
  OK(fastrl_policy_sizes(policy, &n, &k, &m));
  for (rewind(cases); read_numbers(cases, observation, n); ++lines) {
    CHECK(read_numbers(cases, flags, k) && read_numbers(cases, expected, m));
    for (int i = 0; i < k; ++i) mask[i] = flags[i];
    const int before = allocations;
    OK(fastrl_policy_act(policy, observation, n, mask, k, action, m));
    CHECK(allocations == before);
    for (int i = 0; i < m; ++i) NEAR(action[i], expected[i], 1e-5 * (1 + fabs(expected[i])));
  }
  CHECK(lines == 8);

  INVALID(fastrl_policy_act(NULL, observation, n, mask, k, action, m), "policy");
  INVALID(fastrl_policy_act(policy, NULL, n, mask, k, action, m), "observation");
  INVALID(fastrl_policy_act(policy, observation, n - 1, mask, k, action, m), "observation");
  INVALID(fastrl_policy_act(policy, observation, n, NULL, k + 1, action, m), "mask");
  INVALID(fastrl_policy_act(policy, observation, n, mask, k + 1, action, m), "mask");
  INVALID(fastrl_policy_act(policy, observation, n, mask, k, NULL, m), "action");
  INVALID(fastrl_policy_act(policy, observation, n, mask, k, action, -m), "action");
  memset(mask, 0, k);
  INVALID(fastrl_policy_act(policy, observation, n, mask, k, action, m), "allows no action");
  observation[0] = NAN;
  INVALID(fastrl_policy_act(policy, observation, n, mask, k, action, m), "must be finite");
}

static void check_damage(char* bytes, int64_t size) {
  fastrl_policy* policy;
  for (int64_t at = 0; at < size; ++at) {
    FAILS(fastrl_policy_load_bytes(bytes, at, &policy), FASTRL_FILE_ERROR, "bytes: ");
    bytes[at] ^= 1 << at % 8;
    FAILS(fastrl_policy_load_bytes(bytes, size, &policy), FASTRL_FILE_ERROR, "bytes: ");
    bytes[at] ^= 1 << at % 8;
  }
  FAILS(fastrl_policy_load_bytes(bytes, size + 1, &policy), FASTRL_FILE_ERROR, "damaged");
  ++bytes[8];
  FAILS(fastrl_policy_load_bytes(bytes, size, &policy), FASTRL_FILE_ERROR, "format version 2");
  CHECK(!policy);
}

static void check_files(const fastrl_policy* policy, FILE* cases) {
  const char* path = "\xc3\xa9t\xc3\xa9.flat";
  fastrl_policy* again;
  OK(fastrl_policy_save(policy, path));
  OK(fastrl_policy_save(policy, path));
  OK(fastrl_policy_load(path, &again));
  check_actions(again, cases);
  fastrl_policy_destroy(again);

  FAILS(fastrl_policy_save(policy, "."), FASTRL_FILE_ERROR, "not a regular file");
  FAILS(fastrl_policy_save(policy, "absent/a.flat"), FASTRL_FILE_ERROR, "absent/a.flat: ");
  FAILS(fastrl_policy_save(policy, ""), FASTRL_FILE_ERROR, "");
  FAILS(fastrl_policy_load("absent.flat", &again), FASTRL_FILE_ERROR, "absent.flat: ");
  FAILS(fastrl_policy_load(".", &again), FASTRL_FILE_ERROR, ".: ");
  FAILS(fastrl_policy_load_bytes("PK\3\4", 4, &again), FASTRL_FILE_ERROR, "to_flat");
  INVALID(fastrl_policy_save(NULL, path), "policy");
  INVALID(fastrl_policy_save(policy, NULL), "path");
  INVALID(fastrl_policy_load(NULL, &again), "path");
  INVALID(fastrl_policy_load(path, NULL), "policy");
  INVALID(fastrl_policy_load_bytes(NULL, 8, &again), "bytes");
  INVALID(fastrl_policy_load_bytes(path, -1, &again), "size");
  INVALID(fastrl_policy_sizes(NULL, NULL, NULL, NULL), "policy");
  INVALID(fastrl_policy_evaluate(NULL, NULL, 0, NULL, 0), "policy");
  INVALID(fastrl_policy_evaluate(policy, NULL, 0, NULL, 0), "env");
  fastrl_policy_destroy(NULL);
}

static const char* never_called(fastrl_copy* copy) { return copy->context; }

/* The layers of this one are large enough that learning shares them among threads. */
static void check_a_large_policy(void) {
  const fastrl_env env = {.version = FASTRL_API_VERSION,
                          .observations = {.size = 1},
                          .actions = {.size = 1},
                          .reset = never_called,
                          .step = never_called,
                          .state_bytes = 1};
  const fastrl_option options[] = {{"hidden", 1024}, {"hidden", 1024}, {"critic_hidden", 0}};
  fastrl_learner* learner;
  fastrl_policy* policy;
  OK(fastrl_learner_create("PPO", &env, 1, options, COUNT(options), &learner));
  OK(fastrl_learner_export(learner, &policy));
  const int before = allocations;
  OK(fastrl_policy_act(policy, &(double){1}, 1, NULL, 0, &(double){0}, 1));
  CHECK(allocations == before);
  printf("%d allocations were counted, and none of them in an action.\n", before);
  fastrl_policy_destroy(policy);
  fastrl_learner_destroy(learner);
}

int main(int count, char** arguments) {
  CHECK(count == 2);
  OK(fastrl_set_num_threads(3));
  const char* names[] = {"grid", "parts", "pixels"};
  for (int i = 0; i < COUNT(names); ++i) {
    static char bytes[MOST], path[FILENAME_MAX];
    FILE* cases = open_kept(arguments[1], names[i], "txt", path);
    FILE* file = open_kept(arguments[1], names[i], "flat", path);
    fastrl_policy* policy;
    OK(fastrl_policy_load(path, &policy));
    check_actions(policy, cases);
    check_damage(bytes, fread(bytes, 1, MOST - 1, file));
    check_files(policy, cases);
    fastrl_policy_destroy(policy);
    CHECK(!fclose(cases) && !fclose(file));
  }
  check_a_large_policy();
}
