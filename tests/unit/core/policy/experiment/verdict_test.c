/* Experiments in virtual time, with a look after every call. CALLS in the environment makes the
 * runs longer, and prints their figures. */
#include "core/policy/experiment/verdict.h"

#include <math.h>
#include <stdlib.h>

#include "core/policy/experiment/contrast.h"
#include "lib/base/buf.h"
#include "lib/base/random.h"
#include "unit.h"

enum { RUNS = 1000, CALLS_USUAL = 150, CALLS_MAX = 5000, HEAVY_USERS = 3, QUESTIONS = 1766 };

/* One stratum, as the gateway keeps it. */
struct trial {
    struct tally tally, tenants[2];
    struct stratum stratum;
    struct evidence evidence;
    struct unit units[CALLS_MAX];
};

static struct trial trial;

static void begin(bool is_paired, double margin, size_t units) {
    memset(&trial, 0, offsetof(struct trial, units) + units * sizeof trial.units[0]);
    trial.stratum.all = &trial.tally;
    trial.evidence = (struct evidence){.margin = margin,
                                       .error_budget = NAN,
                                       .has_judge = is_paired,
                                       .strata = &trial.stratum,
                                       .count = 1,
                                       .pairs = is_paired ? &trial.stratum : NULL,
                                       .current = &trial.stratum};
}

static void change(size_t id, const struct unit *by) {
    tally_add(&trial.tally, &trial.units[id], -1);
    unit_merge(&trial.units[id], by);
    tally_add(&trial.tally, &trial.units[id], 1);
}

static struct unit_side call_scoring(enum criterion criterion, double score) {
    struct unit_side side = {.calls = 1, .of[CRITERION_CHECKS] = {1, 1}};
    side.of[criterion] = (struct scores){1, score};
    return side;
}

static struct unit on_side(enum side side, struct unit_side scores) {
    struct unit unit = {0};
    unit.sides[side] = scores;
    return unit;
}

static void add_pair(size_t id, double baseline, double candidate) {
    change(id, &(struct unit){{call_scoring(CRITERION_JUDGE, baseline),
                               call_scoring(CRITERION_JUDGE, candidate)}});
}

static enum result look(void) {
    enum result result = verdict_find(&trial.evidence).result;
    trial.evidence.was_no_worse = result == RESULT_NO_WORSE;
    return result;
}

struct scenario {
    const char *name;
    double share;       /* 0 for pairs */
    double rated, late; /* the share of calls that get feedback, and its longest delay in calls */
    double heavy;       /* the share of calls from three users */
    double users;       /* for each call; the rest of the calls come from these */
};

struct user {
    enum side side;
    double quality[SIDE_COUNT];
};

/* Users differ widely, and so does what the candidate does to each. */
static struct user draw_user(struct random *random, double share, double loss) {
    double quality = 0.5 + 0.3 * random_unit(random);
    return (struct user){random_unit(random) < share,
                         {quality, quality - loss + 0.4 * (random_unit(random) - 0.5)}};
}

static struct feedback {
    size_t user;
    double score;
    struct feedback *next;
} given[CALLS_MAX], *due[2 * CALLS_MAX];

/* Whether that result is ever seen. */
static bool ever_finds(const struct scenario *s, double margin, double loss, enum result wanted,
                       size_t calls, struct random *random) {
    static struct user users[CALLS_MAX];
    size_t count = s->users ? (size_t)(s->users * (double)calls) : calls;
    INVARIANT(count > HEAVY_USERS);
    for (size_t i = 0; i < count; i++)
        users[i] = draw_user(random, s->share, loss);
    begin(!s->share, margin, count);
    memset(due, 0, 2 * calls * sizeof(void *));
    for (size_t now = 0; now < calls; now++) {
        size_t id = random_unit(random) < s->heavy ? random_below(random, HEAVY_USERS)
                    : s->users                     ? random_below(random, count)
                                                   : now;
        const struct user *user = &users[id];
        double scores[] = {random_unit(random) < user->quality[0],
                           random_unit(random) < user->quality[1]};
        struct unit call = on_side(user->side, call_scoring(CRITERION_CHECKS, 1));
        if (s->share)
            change(id, &call);
        else
            add_pair(id, scores[0], scores[1]);
        if (s->share && random_unit(random) < s->rated) {
            size_t at = now + (size_t)(random_unit(random) * s->late * (double)calls);
            given[now] = (struct feedback){id, scores[user->side], due[at]};
            due[at] = &given[now];
        }
        for (const struct feedback *one = due[now]; one; one = one->next) {
            struct unit rating = {0};
            rating.sides[users[one->user].side].of[CRITERION_FEEDBACK] =
                (struct scores){1, one->score};
            change(one->user, &rating);
        }
        if (look() == wanted)
            return true;
    }
    return false;
}

static int count_runs(const struct scenario *s, double margin, double loss, enum result wanted,
                      size_t calls, int runs) {
    struct random random = {span_hash(span_of(s->name)) + wanted};
    int found = 0;
    for (int run = 0; run < runs; run++)
        found += ever_finds(s, margin, loss, wanted, calls, &random);
    return found;
}

/* The hardest cases: an equal candidate with no margin, and one just beyond a margin. */
static void wrong_verdicts_are_rare(void **state) {
    (void)state;
    static const struct scenario scenarios[] = {
        {"pairs", .share = 0},
        {"pairs, a few users make most calls", .heavy = 0.6, .users = 0.3},
        {"canary", 0.3, .rated = 1},
        {"canary, feedback late or missing", 0.5, .rated = 0.7, .late = 0.3},
        {"canary, a few users make most calls", 0.5, 0.9, 0.1, .heavy = 0.55, .users = 0.4},
    };
    const char *asked = getenv("CALLS");
    size_t calls = asked ? MIN(strtoul(asked, NULL, 10), (size_t)CALLS_MAX) : CALLS_USUAL;
    for (const struct scenario *s = scenarios; s < scenarios + COUNT(scenarios); s++) {
        int stopped = count_runs(s, 0, 0, RESULT_WORSE, calls, RUNS);
        int passed = count_runs(s, 0.2, 0.201, RESULT_NO_WORSE, calls, RUNS);
        if (asked)
            print_message("%s: %d wrongly worse, %d wrongly no worse\n", s->name, stopped, passed);
        assert_in_range(stopped, 0, RUNS / 20);
        assert_in_range(passed, 0, RUNS / 20);
        /* The same runs can decide, so it is no timid test that passes. */
        assert_in_range(count_runs(s, 0, 0.65, RESULT_WORSE, calls, 20), 10, 20);
        assert_in_range(count_runs(s, 0.5, -0.1, RESULT_NO_WORSE, calls, 20), 10, 20);
    }
}

static int by_size(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static void read_scores(struct span rest, const char *model, double *scores) {
    size_t count = 0;
    while (rest.len) {
        struct span line = span_cut(&rest, '\n');
        span_cut(&line, ',');
        span_cut(&line, ',');
        if (span_is(span_cut(&line, ','), model) && count < QUESTIONS)
            assert_true(span_to_double(span_cut(&line, ','), &scores[count++]));
    }
    assert_int_equal(count, QUESTIONS);
}

/* A run that ends in the other result counts as one that never ends. */
static int median_pairs(struct span table, const char *model, enum result wanted, int most) {
    static double baseline[QUESTIONS], candidate[QUESTIONS];
    int needed[RUNS], runs = getenv("CALLS") ? RUNS : 41;
    struct random random = {1};
    read_scores(table, "gemini-2.5-pro", baseline);
    read_scores(table, model, candidate);
    for (int run = 0; run < runs; run++) {
        enum result result = RESULT_UNDECIDED;
        begin(true, 0.03, (size_t)most + 1);
        for (needed[run] = 0; result == RESULT_UNDECIDED && needed[run] <= most; needed[run]++) {
            size_t question = random_below(&random, QUESTIONS);
            add_pair((size_t)needed[run], baseline[question], candidate[question]);
            result = look();
        }
        needed[run] = result == wanted ? needed[run] : most + 1;
    }
    qsort(needed, (size_t)runs, sizeof *needed, by_size);
    print_message("%s: %s after %d pairs\n", model, result_names[wanted], needed[runs / 2]);
    return needed[runs / 2];
}

static void real_models_are_told_apart(void **state) {
    (void)state;
    struct buf table = buf_with_limit(MIB);
    if (!buf_add_file(&table, SOURCE_DIR "/../shared/data/model-quality/scores.csv")) {
        buf_free(&table);
        print_message("../shared/data/model-quality is missing\n");
        skip();
    }
    assert_in_range(median_pairs(buf_span(&table), "llama-3.1-8b-instruct", RESULT_WORSE, 150), 1,
                    150);
    assert_in_range(median_pairs(buf_span(&table), "mistral-large-2512", RESULT_NO_WORSE, 600), 1,
                    600);
    buf_free(&table);
}

/* Adds users with one call each, of whom that share get a score of 1. */
static void add_users(struct tally *tenant, enum side side, enum criterion criterion, int count,
                      double share) {
    for (int score = 0; score < 2; score++) {
        struct unit unit = on_side(side, call_scoring(criterion, score));
        double weight = count * (score ? share : 1 - share);
        tally_add(&trial.tally, &unit, weight);
        tally_add(tenant, &unit, weight);
    }
}

static void add_both(size_t tenant, enum criterion criterion, int count, double baseline,
                     double candidate) {
    add_users(&trial.tenants[tenant], SIDE_BASELINE, criterion, count, baseline);
    add_users(&trial.tenants[tenant], SIDE_CANDIDATE, criterion, count, candidate);
}

static void expect(enum result result, enum doubt doubt) {
    struct finding finding = verdict_find(&trial.evidence);
    assert_int_equal(finding.result, result);
    assert_int_equal(finding.doubt, doubt);
}

static void whole_answers_alone_prove_nothing_and_hide_no_feedback(void **state) {
    (void)state;
    begin(false, 0.02, 0);
    add_both(0, CRITERION_CHECKS, 100000, 1, 1);
    expect(RESULT_UNDECIDED, DOUBT_NO_MEASURE);
    trial.evidence.has_accept = true;
    expect(RESULT_NO_WORSE, DOUBT_NONE);
    add_both(0, CRITERION_FEEDBACK, 20, 0.9, 0.7);
    expect(RESULT_UNDECIDED, DOUBT_FEW_UNITS);
    add_both(0, CRITERION_FEEDBACK, 400, 0.9, 0.7);
    expect(RESULT_WORSE, DOUBT_NONE);
}

static void one_tenant_decides_neither_way(void **state) {
    (void)state;
    for (int is_good = 0; is_good < 2; is_good++) {
        enum result result = is_good ? RESULT_NO_WORSE : RESULT_WORSE;
        begin(false, 0.1, 0);
        add_both(0, CRITERION_FEEDBACK, 5000, 0.5, is_good);
        expect(result, DOUBT_NONE);
        trial.stratum = (struct stratum){&trial.tally, trial.tenants, 2};
        add_both(1, CRITERION_FEEDBACK, 10, 0.5, 0.5);
        expect(RESULT_UNDECIDED, DOUBT_ONE_TENANT);
        add_both(1, CRITERION_FEEDBACK, 100, 0.5, is_good);
        expect(result, DOUBT_NONE);
    }
}

static void unequal_rates_of_feedback_decide_nothing(void **state) {
    (void)state;
    for (int is_good = 0; is_good < 2; is_good++) {
        begin(false, 0.1, 0);
        add_both(0, CRITERION_FEEDBACK, 500, 0.5, is_good);
        add_users(trial.tenants, SIDE_CANDIDATE, CRITERION_CHECKS, 200, 1);
        expect(is_good ? RESULT_NO_WORSE : RESULT_WORSE, DOUBT_NONE);
        add_users(trial.tenants, SIDE_CANDIDATE, CRITERION_CHECKS, 1000, 1);
        expect(RESULT_UNDECIDED, DOUBT_UNEQUAL_RATES);
    }
}

static void a_judge_without_scores_holds_up_no_feedback(void **state) {
    (void)state;
    static const struct tally nothing;
    begin(false, 0.1, 0);
    const struct stratum strata[] = {{.all = &nothing}, trial.stratum};
    trial.evidence = (struct evidence){0.1,
                                       NAN,
                                       true,
                                       true,
                                       .strata = strata,
                                       .count = 2,
                                       .pairs = &strata[0],
                                       .current = &strata[1]};
    add_both(0, CRITERION_CHECKS, 1000, 1, 1);
    expect(RESULT_UNDECIDED, DOUBT_NO_MEASURE);
    add_both(0, CRITERION_FEEDBACK, 10, 0.9, 0.9);
    expect(RESULT_UNDECIDED, DOUBT_FEW_UNITS);
    add_both(0, CRITERION_FEEDBACK, 1000, 0.9, 0.9);
    expect(RESULT_NO_WORSE, DOUBT_NONE);
}

static void failures_and_worse_answers_share_one_margin(void **state) {
    (void)state;
    struct unit judged = {{call_scoring(CRITERION_JUDGE, 1), call_scoring(CRITERION_JUDGE, 0.93)}},
                failed = {{call_scoring(CRITERION_CHECKS, 1), call_scoring(CRITERION_CHECKS, 0)}};
    begin(true, 0.1, 0);
    tally_add(&trial.tally, &judged, 9300);
    expect(RESULT_NO_WORSE, DOUBT_NONE);
    tally_add(&trial.tally, &failed, 700);
    expect(RESULT_UNDECIDED, DOUBT_FEW_UNITS);
}

static void only_the_candidates_own_misses_break_the_budget(void **state) {
    (void)state;
    static const struct {
        double error_budget, baseline, candidate;
        bool breaks;
    } rows[] = {{0.05, 1, 0.96, false}, {0.05, 0.97, 0.9, true}, {0.05, 0.5, 0.5, false},
                {NAN, 1, 0.99, false},  {NAN, 1, 0.95, true},    {NAN, 0.5, 0.5, false}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        begin(false, 0.02, 0);
        trial.evidence.error_budget = rows[i].error_budget;
        add_both(0, CRITERION_BUDGET, 5000, rows[i].baseline, rows[i].candidate);
        assert_int_equal(verdict_find(&trial.evidence).breaks_budget, rows[i].breaks);
    }
}

static void each_share_earns_the_next_and_late_feedback_still_counts(void **state) {
    (void)state;
    static const struct tally nothing;
    begin(false, 0.05, 0);
    add_both(0, CRITERION_FEEDBACK, 300, 1, 1);
    assert_true(verdict_find(&trial.evidence).may_grow);
    const struct stratum strata[] = {trial.stratum, {.all = &nothing}};
    trial.evidence.strata = strata;
    trial.evidence.count = 2;
    trial.evidence.current = &strata[1];
    expect(RESULT_NO_WORSE, DOUBT_NONE);
    assert_false(verdict_find(&trial.evidence).may_grow);
    add_both(0, CRITERION_FEEDBACK, 300, 1, 0.3);
    expect(RESULT_WORSE, DOUBT_NONE);
    assert_true(verdict_next_share(0.1) == 0.25 && verdict_next_share(0.2) == 0.5 &&
                verdict_next_share(0.5) == 1);
}

static void the_interval_and_the_calls_needed_agree_with_the_verdict(void **state) {
    (void)state;
    begin(false, 0.05, 0);
    add_both(0, CRITERION_FEEDBACK, 100, 0.9, 0.9);
    double growth = verdict_growth_needed(&trial.evidence);
    add_both(0, CRITERION_FEEDBACK, (int)(100 * (0.9 * growth - 1)), 0.9, 0.9);
    expect(RESULT_UNDECIDED, DOUBT_FEW_UNITS);
    struct contrast before = contrast_of_scores(&trial.tally, CRITERION_FEEDBACK);
    add_both(0, CRITERION_FEEDBACK, (int)(20 * growth), 0.9, 0.9);
    expect(RESULT_NO_WORSE, DOUBT_NONE);
    struct contrast after = contrast_of_scores(&trial.tally, CRITERION_FEEDBACK);
    assert_true(before.low < -0.05 && -0.05 < after.low && 0 < after.high &&
                after.high < before.high);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrong_verdicts_are_rare),
        cmocka_unit_test(real_models_are_told_apart),
        cmocka_unit_test(whole_answers_alone_prove_nothing_and_hide_no_feedback),
        cmocka_unit_test(one_tenant_decides_neither_way),
        cmocka_unit_test(unequal_rates_of_feedback_decide_nothing),
        cmocka_unit_test(a_judge_without_scores_holds_up_no_feedback),
        cmocka_unit_test(failures_and_worse_answers_share_one_margin),
        cmocka_unit_test(only_the_candidates_own_misses_break_the_budget),
        cmocka_unit_test(each_share_earns_the_next_and_late_feedback_still_counts),
        cmocka_unit_test(the_interval_and_the_calls_needed_agree_with_the_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
