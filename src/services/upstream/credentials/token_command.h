/* token_command.h: runs a program for what it prints, with no shell. One thread at a time.
 * It lives in its owner, zeroed, and owns the process and its group until it is closed. */
#pragma once
#include <sys/types.h>

#include "core/config/credential.h"
#include "lib/base/buf.h"

struct token_command {
    pid_t pid; /* 0 unless it runs */
    int pipe;
};

MUST_USE bool token_command_start(struct token_command *command,
                                  const struct credential *credential, struct error *error);
/* Never blocks. Adds what it has printed, and gives 1 once it has ended well, IO_WAIT or IO_FAILED.
 */
int token_command_poll(struct token_command *command, struct buf *output, struct error *error);
/* Kills it, with its children, unless it has ended. */
void token_command_close(struct token_command *command);
