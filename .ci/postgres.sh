# Source this to start a throwaway PostgreSQL on loopback, which stops when the shell exits.
pg_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
pg_dir=$(mktemp -d)
pg_port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
pg_password=$(python3 -c 'import secrets; print(secrets.token_hex(12))')
echo "$pg_password" >"$pg_dir/password"

# PostgreSQL refuses to run as root.
if [ "$(id -u)" = 0 ]; then
  chown -R postgres "$pg_dir"
  as_owner() { (cd "$pg_dir" && runuser -u postgres -- "$@"); }
else
  as_owner() { "$@"; }
fi

trap 'as_owner "$pg_bin/pg_ctl" -D "$pg_dir/data" -m immediate stop >/dev/null; rm -rf "$pg_dir"' EXIT
as_owner "$pg_bin/initdb" -D "$pg_dir/data" -U tester -E UTF8 -A scram-sha-256 \
  --pwfile "$pg_dir/password" >/dev/null
as_owner "$pg_bin/pg_ctl" -D "$pg_dir/data" -l "$pg_dir/log" -w \
  -o "-h 127.0.0.1 -p $pg_port -k $pg_dir" start >/dev/null
export TOPEKA_TEST_POSTGRES="postgresql://tester:$pg_password@127.0.0.1:$pg_port/postgres"
