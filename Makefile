GOLANGCI_LINT = go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PKG ?= ./...

.PHONY: help deps test lint faults servers

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-8s %s\n", $$1, $$2 }' Makefile

deps: ## Install the missing servers and tools from the system's packages
	@scripts/install-deps

test: deps ## Run every test on real servers with the race detector (PKG=./store/... ARGS='-run X')
	@go run ./internal/testing/withservers go run ./internal/testing/noskips -race -count=1 -parallel=16 -timeout=15m $(PKG) $(ARGS)

lint: ## Run golangci-lint and go vet
	$(GOLANGCI_LINT) run $(PKG)
	go vet $(PKG)

faults: deps ## Run consumers under injected faults and check the ledger (ARGS='-long -seed 7')
	@go run ./faults $(ARGS)

servers: deps ## Keep the test servers running, and print the variables that name them
	@go run ./internal/testing/withservers
