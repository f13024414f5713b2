apiVersion: v2
name: carom
description: A self-hosted link shortener, with edges that scale by themselves
version: 0.1.0
appVersion: 0.1.0
