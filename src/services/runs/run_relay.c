#include "services/runs/run_relay.h"

#include <stdlib.h>

#include "core/trace/wire.h"
#include "lib/net/valkey/valkey.h"
#include "services/store/store.h"

#define CHANNEL SPAN("spans")
#define MESSAGE_ENOUGH (64 * KIB)
enum { TAG_NOTE = 1 };

struct run_relay {
    const struct run_host *host;
    struct valkey_subscription subscription;
};

static void hear(struct valkey_subscription *subscription, struct span message) {
    const struct run_host *host = CONTAINER_OF(subscription, struct run_relay, subscription)->host;
    for (struct wire_value note; message.len && wire_take(&message, &note);)
        if (note.tag == TAG_NOTE && note.bytes.len)
            store_add_note(host->store, host->shard, NOTE_RUN_PART, note.bytes);
}

struct run_relay *run_relay_new(const struct run_host *host) {
    struct run_relay *relay = malloc(sizeof *relay);
    if (!relay)
        return NULL;
    *relay = (struct run_relay){host, {valkey_channel(host->valkey, CHANNEL), .hear = hear}};
    if (valkey_subscribe(host->valkey, &relay->subscription))
        return relay;
    free(relay);
    return NULL;
}

void run_relay_free(struct run_relay *relay) {
    if (relay)
        valkey_unsubscribe(relay->host->valkey, &relay->subscription);
    free(relay);
}

void run_relay_add(const struct run_host *host, struct buf *message, struct span note) {
    if (!message->len)
        *message = buf_with_limit(MESSAGE_ENOUGH + 2 * note.len + KIB);
    wire_add_bytes(message, TAG_NOTE, note);
    if (message->len >= MESSAGE_ENOUGH || message->failed)
        run_relay_flush(host, message);
}

void run_relay_flush(const struct run_host *host, struct buf *message) {
    if (message->len && !message->failed) {
        struct valkey_channel channel = valkey_channel(host->valkey, CHANNEL);
        const struct span words[] = {SPAN("PUBLISH"), span_of(channel.text), buf_span(message)};
        valkey_send(host->valkey, NULL, words, COUNT(words));
    }
    buf_free(message);
}
