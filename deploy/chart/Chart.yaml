apiVersion: v2
name: sandlot
description: Sandboxes for AI agents. Install it in a namespace of its own.
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
