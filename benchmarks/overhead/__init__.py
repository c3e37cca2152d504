"""What a call costs in pacer, nginx and HAProxy, and on request in other LLM gateways.

The origin answers at once with a fixed chat reply of 1 KB, or a stream of 300-byte events. Requests
are conversations of 4 or 52 messages of English prose. In a round the proxies take each scenario
in turn, each time as a new process, and the order rotates. common/proxies.py has their set-ups.

pacer gets its calls with a stored key of a tenant that has three limits. The catalogue prices the
model, which has no tokenizer, so a prompt's size is estimated; `counted` gives it one. pacer edits
every body, counts the call in /metrics, books it in the ledger and stores its trace.

CPU is user and system time from wait4, for all threads and children, from start to exit, less that
of the round's idle run. A stream's opening is spread over its chunks. Added latency is a percentile
through the proxy, less the same straight to the origin. Memory is the resident set, without the
kernel's socket buffers. A KB is 1,024 bytes.

Other gateways run once, with one worker and no telemetry. Their CPU time is read from /proc around
a load that follows a warm-up.

A run is spoiled unless every reply has status 200 and the origin's body, and the origin saw each
request once, on connections that were kept alive. For pacer, the forwarded body must have the
workflow's model and cap, /metrics and the traces every call, and the ledger a cost for the tenant.
If a proxy passes on several events at once, which is cheaper, the verdict on chunks is `invalid`.
"""
