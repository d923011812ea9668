# FLAGS go to "go test", as in: make test FLAGS='-race -count=1'
FLAGS ?=

.PHONY: demo test bench lint server

demo: server
	@output=$$(go test ./examples -count=1 -run TestLedger -v 2>&1); status=$$?; \
	printf '%s\n' "$$output" | grep -Ev '^ *(=== [A-Z]+ |--- PASS: |PASS$$)'; \
	exit $$status

test: server
	@.ci/test $(FLAGS)

bench: server
	cd internal/bench && go run .

lint:
	@.ci/each-module golangci-lint run --allow-parallel-runners

# Installs a server only if the tests would find none.
server:
	@.ci/get-server
