/* A workflow's keys under `run`, `job` and `approval`. */
#include "core/config/sections.h"

static const char *const on_limit_names[] = {"fail", "wrap_up"};
static const char *const job_tier_names[] = {"default", "flex"};

static const struct key run_keys[] = {
    {"target_ms", KEY_COUNT, FIELD(run_budget, target_ms),
     .about = "The target for the whole feature, end to end", MILLISECONDS},
    {"max_total_ms", KEY_COUNT, FIELD(run_budget, max_total_ms),
     .about = "The hard deadline for all of a run's calls", MILLISECONDS},
    {"max_calls", KEY_COUNT, FIELD(run_budget, max_calls), .about = "The most calls in a run",
     RANGE(1, 1000000)},
    {"max_cost_usd", KEY_DECIMAL, FIELD(run_budget, max_cost_usd),
     .about = "The cap on a run's cost", DOLLARS},
    {"max_repeats", KEY_COUNT, FIELD(run_budget, max_repeats),
     .about = "How often the same tool call and result may occur", RANGE(1, 1000000)},
    {"max_tool_failures", KEY_COUNT, FIELD(run_budget, max_tool_failures),
     .about = "The failed spans after which a tool is withdrawn", RANGE(1, 1000000)},
    {"on_limit", KEY_CHOICE, FIELD(run_budget, on_limit),
     .about = "What the first call past a limit gets", .fallback = "fail", CHOICES(on_limit_names)},
    {"idle", KEY_DURATION, FIELD(run_budget, idle_ms),
     .about = "The silence after which a run counts as abandoned", .fallback = "5m",
     RANGE(100, DAY_MS)},
};
const struct section run_section = {KEYS(run_keys)};

static bool read_job_overrides(struct reader *reader, const struct key *key, const struct node *map,
                               void *field) {
    static const char *const settled[] = {"job", "async", "approval", "class"};
    struct overrides *set = arena_array(reader->memory, 1, sizeof *set);
    if (!set)
        return REFUSE_FULL(reader, map);
    for (size_t i = 0; i < COUNT(settled); i++)
        if (tree_get(map, settled[i]))
            return REFUSE_KEY(reader, map, settled[i], "a job cannot set this key for its items");
    *(const struct overrides **)field = set;
    return read_overrides(reader, key, map, set);
}

static const struct key job_keys[] = {
    {"notify", KEY_REFERENCE, FIELD(job_settings, notify),
     .about = "The webhook to tell when a job ends, pauses or needs approval",
     .collection = COLLECTION_WEBHOOKS},
    {"set", KEY_CUSTOM, FIELD(job_settings, set),
     .about = "The workflow keys to replace for a job's items", .read = read_job_overrides,
     .section = &budget_section},
    {"parallel", KEY_COUNT, FIELD(job_settings, parallel),
     .about = "The items of one job that run at once", .otherwise = "`8`; batches up to `64`",
     RANGE(1, CONFIG_JOB_PARALLEL_MAX)},
    {"service_tier", KEY_CHOICE, FIELD(job_settings, service_tier),
     .about = "The provider's tier for a job's items", .fallback = "default",
     CHOICES(job_tier_names)},
};
const struct section job_section = {KEYS(job_keys)};

/* Even an empty one counts: whoever wrote "approval:" does not expect results to go out unseen. */
static bool finish_approval(struct reader *reader, const struct node *map, void *target) {
    (void)reader;
    ((struct approval *)target)->is_required = map->key != NULL;
    return true;
}

static const struct key approval_keys[] = {
    {"tools", KEY_TEXTS, FIELD(approval, tools), .about = "The tools whose calls need approval",
     .otherwise = "any result", RANGE(1, 256), .refine = refine_identifier},
    {"expires", KEY_DURATION, FIELD(approval, expires_ms),
     .about = "How long a result waits for a decision", .fallback = "24h",
     RANGE(100, 366 * DAY_MS)},
};
const struct section approval_section = {KEYS(approval_keys), .finish = finish_approval};
