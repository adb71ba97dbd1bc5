/* The limiter's own threads. The program's signals are not for them. */
#pragma once

#include <stdbool.h>

/* With no lock held, since it needs the loader. */
void threads_prepare(void);
/* After that. If it cannot, it tells the program's user of the `loss`, and gives false. */
bool start_thread(void *(*run)(void *), void *argument, const char *loss);
