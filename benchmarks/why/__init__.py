"""How often `pacer why` names an injected cause, and whether its advice helps.

Each run sends about 30 s of varied traffic through the real gateway to simulated engines. Each
cause is brought about at three strengths, from halfway on or throughout, and 20 runs are healthy.
No name in a run tells of its fault. Where the fault lies in one model, the configuration has a
second, healthy one. A fault that lasts throughout is made stronger. Pairs of faults, and faults
made in other ways, are reported apart.

A run with a fault from halfway on is asked about twice, with a baseline and without. Every fix of
every answer is then applied: the fault runs again on new traffic, with the change and without it.
A setting can ease a fault if any fix helps, or else any of `applied.usual_remedies`.

It exits with 1 on a missed target. `--keep DIR` keeps the runs, and `--replay DIR` asks about them
again and applies only what is new. A machine that starves the gateway or the simulator adds real
delays, which `pacer why` then reports: lower `--at-once` there.
"""
