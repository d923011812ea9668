#!/bin/sh
# Does what the official images' entrypoints do: names the server before bare
# flags, takes over the working folder, leaves root, and loads bundled modules.
set -e

case $1 in -*) set -- "$SERVER" "$@" ;; esac
[ "$1" = "$SERVER" ] || exec "$@"

if [ "$(id -u)" = 0 ]; then
	find . ! -user 999 -exec chown 999 {} +
	exec /usr/bin/setpriv --reuid 999 --regid 999 --clear-groups "$0" "$@"
fi
umask 0077
for module in /modules/*.so; do
	[ ! -f "$module" ] || set -- "$@" --loadmodule "$module"
done
# The official builds have protected mode off.
shift
exec "$SERVER" --protected-mode no "$@"
