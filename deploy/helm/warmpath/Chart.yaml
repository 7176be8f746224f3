apiVersion: v2
name: warmpath
description: A cache-aware router for SGLang workers
type: application
version: 0.1.0
