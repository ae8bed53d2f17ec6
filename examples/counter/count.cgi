#!/bin/sh
# Counts the visit in Redis, which it finds by its service's name.
if visit=$(REDISCLI_AUTH=$(cat /run/secrets/password) redis-cli -e -h redis incr visits 2>&1); then
    printf 'Content-Type: text/plain\r\n\r\nVisit %s, answered by %s\n' "$visit" "$(hostname)"
else
    printf 'Status: 503 Service Unavailable\r\nContent-Type: text/plain\r\n\r\n%s\n' "$visit"
fi
