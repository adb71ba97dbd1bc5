#include "suspend/suspender.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "loader/stubs.h"
#include "state/room.h"
#include "state/threads.h"
#include "suspend/callers.h"
#include "suspend/checkpoint.h"
#include "suspend/free_memory.h"
#include "suspend/obstacles.h"
#include "suspend/shortage.h"

#define REST (100 * MILLISECOND)
#define REST_WHILE_WAITING (10 * MILLISECOND)
#define INSPECTION_INTERVAL (60 * SECOND)
#define QUIET (900 * MILLISECOND)     /* the driver has seen at least a second without a call, but for the last rest */
#define LONGEST_SILENCE (60 * SECOND) /* of the driver, which is time enough for its restart */

enum { NOT_STARTED, STARTED, CANNOT_START };

/* Only the thread uses it, but for what is marked atomic. */
static struct {
    int progress;           /* atomic */
    bool is_exiting;        /* atomic */
    enum share_state state; /* atomic */
    struct gpu *gpu;
    struct checkpoint checkpoint;
    enum share_obstacle obstacle;
    uint64_t inspected_at, called_at, served_at, heeded;
    uint64_t wanted_since; /* by a call, or by the driver; 0 unless it is suspended and wanted back */
    uint64_t resuming_since, gave_up_at;
    struct shortage shortage;
} self;

static const struct share_limits *limits_of(const struct gpu *gpu) { return gpu->accounts->renewed; }

static const struct gpu *waits_on(void) { return self.wanted_since ? self.gpu : self.shortage.gpu; }

static uint64_t wanted_bytes(void) {
    if (self.wanted_since)
        return plus(plus(self.checkpoint.bytes, self.shortage.bytes), self.checkpoint.margin);
    return self.shortage.gpu ? plus(self.shortage.bytes, room_margin(self.shortage.gpu)) : 0;
}

static enum share_obstacle obstacle_now(void) {
    bool waits_in_capture = self.shortage.gpu && PEEK(state.capture_count);
    return PEEK(lasting_obstacle) ?: self.obstacle ?: waits_in_capture ? SHARE_CAPTURING : 0;
}

static void report_to(const struct account *account, bool waits_here) {
    uint64_t known = LOAD(account->ledger->called_at);
    if (known < self.called_at || known > now())
        STORE(account->ledger->called_at, self.called_at);
    if (account->entry >= SHARE_REPORTS)
        return;
    struct share_report *report = &account->ledger->reports[account->entry];
    uint64_t since = !waits_here ? 0 : self.shortage.gpu ? self.shortage.since : self.wanted_since;
    bool is_news = LOAD(report->state) != self.state || LOAD(report->waiting_since) != since;
    STORE(report->obstacle, obstacle_now());
    STORE(report->suspended, self.state == SHARE_SUSPENDED || self.state == SHARE_RESUMING ? self.checkpoint.bytes : 0);
    STORE(report->growth, waits_here ? self.shortage.bytes : 0);
    STORE(report->wanted, waits_here ? wanted_bytes() : 0);
    STORE(report->waiting_since, since);
    STORE(report->served_at, self.served_at);
    STORE(report->state, self.state);
    STORE(report->heeded, self.heeded);
    STORE(report->written_at, now());
    if (is_news && LOAD(account->renewed->margin))
        call_driver(account);
}

static void report(void) {
    for (const struct gpu *gpu = state.gpus; gpu; gpu = gpu->next)
        for (const struct account *account = PEEK(gpu->joined) ? gpu->accounts : NULL; account; account = account->next)
            report_to(account, gpu == waits_on() && account == gpu->accounts);
}

static void enter(enum share_state next) {
    POKE(self.state, next);
    report();
}

static void inspect(void) {
    self.obstacle = find_obstacle(self.gpu);
    self.inspected_at = now();
}

static void suspend(const struct share_request *request) {
    bool unless_called = request->action == SHARE_SUSPEND_IF_IDLE;
    if (unless_called && self.called_at + QUIET > request->made_at)
        return;
    inspect();
    if (obstacle_now() || !room_margin(self.gpu) || PEEK(self.is_exiting))
        return;
    enter(SHARE_SUSPENDING);
    enum outcome outcome = suspend_process(self.gpu, unless_called, &self.checkpoint);
    self.obstacle = self.checkpoint.obstacle;
    self.inspected_at = now();
    if (outcome == DONE)
        __atomic_add_fetch(&self.gpu->accounts->ledger->suspensions, 1, __ATOMIC_SEQ_CST);
    else
        self.called_at = now(); /* so that it is not asked again at once */
    self.served_at = outcome == DONE || unless_called ? self.served_at : now();
    POKE(self.state, outcome == DONE ? SHARE_SUSPENDED : outcome == BROKEN ? SHARE_FAILED : SHARE_RUNNING);
}

static void heed_request(void) {
    const struct share_request *file = &limits_of(self.gpu)->request;
    struct share_request request = {.made_at = LOAD(file->made_at)};
    request.action = LOAD(file->action);
    if (request.made_at <= self.heeded)
        return;
    if (request.action == SHARE_RESUME && self.state == SHARE_SUSPENDED)
        self.wanted_since = self.wanted_since ?: now();
    else if (request.action != SHARE_RESUME && self.state == SHARE_RUNNING)
        suspend(&request);
    self.heeded = request.made_at;
}

static bool others_are_first(const struct gpu *gpu) { return now() < LOAD(limits_of(gpu)->turn.others_first_until); }

static void begin_resuming(void) {
    self.resuming_since = now();
    enter(SHARE_RESUMING);
}

static void resume_if_wanted(void) {
    if (callers_are_waiting() || self.shortage.gpu)
        self.wanted_since = self.wanted_since ?: now();
    if (!self.wanted_since || others_are_first(self.gpu))
        return;
    enum outcome outcome = resume_process(self.gpu, wanted_bytes(), begin_resuming);
    if (outcome == NOT_NOW)
        return;
    self.wanted_since = 0;
    self.called_at = self.served_at = now();
    STORE(self.gpu->accounts->ledger->resume_took, now() - self.resuming_since);
    POKE(self.state, outcome == DONE ? SHARE_RUNNING : SHARE_FAILED);
    if (self.shortage.gpu)
        shortage_end(outcome == DONE);
    self.shortage = (struct shortage){0};
}

/* After one wait in vain, no other begins until the driver is back. */
static bool is_hopeless(const struct shortage *shortage) {
    const struct share_turn *turn = &limits_of(shortage->gpu)->turn;
    uint64_t seen_at = LOAD(turn->seen_at);
    if (now() > most(seen_at, shortage->posted_at) + LONGEST_SILENCE)
        self.gave_up_at = now();
    bool is_in_vain = self.gave_up_at > seen_at;
    if (is_in_vain && self.gave_up_at < shortage->posted_at)
        is_in_vain = !call_driver(shortage->gpu->accounts);
    bool is_reported = shortage->gpu->accounts->entry < SHARE_REPORTS && room_margin(shortage->gpu);
    return is_in_vain || !is_reported || LOAD(turn->refused_at) > shortage->posted_at || self.state == SHARE_FAILED;
}

static void answer_shortage(void) {
    const struct gpu *gpu = self.shortage.gpu;
    struct free_memory memory = free_memory_of(gpu);
    bool has_room = self.state == SHARE_RUNNING && !others_are_first(gpu) && memory.free >= wanted_bytes();
    if (!has_room && memory.usable && !is_hopeless(&self.shortage))
        return;
    self.served_at = has_room ? now() : self.served_at;
    self.shortage = (struct shortage){0};
    shortage_end(has_room);
}

static void *run(void *unused __attribute__((unused))) {
    prctl(PR_SET_NAME, "gpu-suspender");
    REAL(cuThreadExchangeStreamCaptureMode)(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    for (;;) {
        self.shortage = shortage_now();
        self.called_at = callers_have_called() ? now() : self.called_at;
        bool is_due = !self.inspected_at || now() > self.inspected_at + INSPECTION_INTERVAL;
        if (is_due && self.state == SHARE_RUNNING && room_margin(self.gpu) && !PEEK(self.is_exiting))
            inspect();
        heed_request();
        if (self.state == SHARE_SUSPENDED)
            resume_if_wanted();
        if (self.shortage.gpu)
            answer_shortage();
        report();
        callers_await_notice(waits_on() ? REST_WHILE_WAITING : REST);
    }
    return NULL;
}

/* libcuda's own handlers would block in a suspended process. So an exit is a call that never ends. */
static void before_exit(void) {
    POKE(self.is_exiting, true);
    if (PEEK(self.progress) == STARTED && (this_caller || caller_register()))
        caller_enter(this_caller);
}

/* The same holds for its handlers of a fork. One during a checkpoint may be libcuda's own, and must not wait for it. */
static void before_fork(void) {
    if (PEEK(self.state) == SHARE_SUSPENDED && (this_caller || caller_register())) {
        caller_enter(this_caller);
        caller_leave(this_caller);
    }
    inspections_pause();
}

static void in_child(void) {
    self = (__typeof__(self)){0};
    inspections_resume();
    shortage_abandon();
    checkpoint_abandon();
}

bool suspender_start(struct gpu *gpu) {
    static bool has_handlers;
    int progress = PEEK(self.progress);
    if (progress != NOT_STARTED || !gpu->accounts || !REPLACE(self.progress, progress, STARTED))
        return progress == STARTED;
    /* Handlers run last first, so these come before CUDA's. */
    if (!__atomic_exchange_n(&has_handlers, true, __ATOMIC_ACQ_REL)) {
        atexit(before_exit);
        pthread_atfork(before_fork, inspections_resume, in_child);
    }
    self.gpu = gpu;
    self.called_at = self.served_at = self.heeded = now();
    enter(SHARE_RUNNING);
    threads_prepare();
    if (!start_thread(run, NULL, "the process cannot be suspended"))
        POKE(self.progress, CANNOT_START);
    return PEEK(self.progress) == STARTED;
}
