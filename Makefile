# FLAGS go to "go test", as in: make test FLAGS='-race -count=1'
FLAGS ?=

.PHONY: demo test bench measure lint server

demo: server
	@output=$$(go test ./examples -count=1 -run TestLedger -v 2>&1); status=$$?; \
	printf '%s\n' "$$output" | grep -Ev '^ *(=== [A-Z]+ |--- PASS: |PASS$$)'; \
	exit $$status

test: server
	@.ci/test $(FLAGS)

bench: server
	cd internal/bench && go run .

# Sets the explorer beside brute force on generated programs, as in: make measure FROM=100000
FROM ?= 0
measure: server
	go test ./internal/measure -count=1 -v -timeout 0 -from $(FROM) -programs 5000

lint:
	@.ci/each-module golangci-lint run --allow-parallel-runners

# Installs a server only if the tests would find none.
server:
	@.ci/get-server
