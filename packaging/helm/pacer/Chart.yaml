apiVersion: v2
name: pacer
description: A gateway that keeps LLM features inside their latency, cost and error budgets
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
