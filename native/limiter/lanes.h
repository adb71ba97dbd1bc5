/* The streams on which this process has launched work. Callers hold their GPU's pacer. */
#pragma once

#include "books.h"

struct lane {
    struct lane *next;
    CUcontext context;
    CUstream stream; /* NULL once it is destroyed, when the mark stands for what it still has to do */
    CUevent mark;    /* behind the last full batch of launches */
    CUevent began, ended;
    bool active; /* it has had a launch since it was last seen idle */
    unsigned batch, since_mark;
    unsigned passes, grace; /* launches that may go without waiting, and how many were granted last */
};

struct lane *lane_find(struct pacer *pacer, CUcontext context, CUstream stream);
/* NULL if the host is out of memory. */
struct lane *lane_for(struct pacer *pacer, CUcontext context, CUstream stream);
/* Makes the event if it is NULL. */
bool lane_record(const struct lane *lane, CUevent *event, unsigned flags);
void lane_mark(struct lane *lane);
bool lane_mark_is_pending(const struct lane *lane);
void lanes_retire_stream(struct pacer *pacer, CUstream stream);
void lanes_drop_all(struct pacer *pacer);
bool lanes_are_busy(struct pacer *pacer);
/* Without asking CUDA. */
bool lanes_were_busy(const struct pacer *pacer);
