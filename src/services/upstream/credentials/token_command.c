#include "services/upstream/credentials/token_command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/config/config.h"
#include "lib/net/io/socket.h"

/* Its stderr is dropped, as tools print tokens there too. Gives an errno value. */
static int spawn(pid_t *pid, const struct credential *credential, int output) {
    const char *arguments[CONFIG_ARGUMENTS_MAX + 1] = {0};
    memcpy(arguments, credential->command, credential->command_count * sizeof *arguments);
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    bool lacks_memory =
        posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO) ||
        posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0) ||
        posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0) ||
        posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1) ||
        posix_spawn_file_actions_addchdir_np(&files, credential->directory);
    int problem = lacks_memory ? ENOMEM
                               : posix_spawnp(pid, arguments[0], &files, &attributes,
                                              (char *const *)(void *)arguments, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return problem;
}

bool token_command_start(struct token_command *command, const struct credential *credential,
                         struct error *error) {
    int ends[2];
    pid_t pid = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL(error, "it cannot be run: %s", strerror(errno));
    int problem =
        fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 ? spawn(&pid, credential, ends[1]) : errno;
    close(ends[1]);
    if (problem) {
        close(ends[0]);
        return FAIL(error, "it cannot be run: %s", strerror(problem));
    }
    *command = (struct token_command){pid, ends[0]};
    return true;
}

/* It is over when the program is, even if a daemon that it left behind still has the pipe. */
int token_command_poll(struct token_command *command, struct buf *output, struct error *error) {
    int status = 0;
    char chunk[4 * KIB];
    pid_t ended = waitpid(command->pid, &status, WNOHANG);
    for (ssize_t count; !output->failed && (count = read(command->pipe, chunk, sizeof chunk)) > 0;)
        buf_add(output, (struct span){chunk, (size_t)count});
    if (ended) {
        close(command->pipe);
        command->pid = 0;
    }
    if (output->failed)
        error_format(error, "it printed more than %zu KiB", output->limit / KIB);
    else if (WIFSIGNALED(status))
        error_format(error, "it was killed by signal %d", WTERMSIG(status));
    else if (WEXITSTATUS(status))
        error_format(error, "it exited with status %d; run it yourself to see why",
                     WEXITSTATUS(status));
    else
        return ended ? 1 : IO_WAIT;
    return IO_FAILED;
}

void token_command_close(struct token_command *command) {
    if (!command->pid)
        return;
    kill(-command->pid, SIGKILL);
    waitpid(command->pid, NULL, 0);
    close(command->pipe);
    command->pid = 0;
}
