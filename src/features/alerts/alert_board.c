#include "features/alerts/alert_board.h"

void alert_board_init(struct alert_board *board) {
    *board = (struct alert_board){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void alert_board_set(struct alert_board *board, json_t *list) {
    pthread_mutex_lock(&board->lock);
    json_t *before = board->list;
    board->list = list;
    json_decref(before);
    pthread_mutex_unlock(&board->lock);
}

json_t *alert_board_get(struct alert_board *board) {
    pthread_mutex_lock(&board->lock);
    json_t *copy = board->list ? json_deep_copy(board->list) : json_array();
    pthread_mutex_unlock(&board->lock);
    return copy;
}

void alert_board_free(struct alert_board *board) {
    json_decref(board->list);
    pthread_mutex_destroy(&board->lock);
}
