// Package shop is a small HTTP service with a cache, a rate limiter and a stock.
// Its test is green with three declarations, and docs/getting-started.md walks through it.
package shop

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"
)

// Shop serves products from a catalog, and takes orders.
type Shop struct {
	Redis   *redis.Client
	Catalog map[string]string // stands for a database
}

// Handler routes the shop's requests.
func (s Shop) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{sku}", s.limited(s.product))
	mux.HandleFunc("PUT /products/{sku}/orders/{id}", s.limited(s.order))
	return mux
}

const requestsAMinute = 100

var countRequest = redis.NewScript(`local n = redis.call('INCR', KEYS[1])
if n == 1 then redis.call('EXPIRE', KEYS[1], 60) end
return n`)

func (s Shop) count(ctx context.Context, user string) (int64, error) {
	return countRequest.Run(ctx, s.Redis, []string{"rate:" + user}).Int64()
}

func (s Shop) limited(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch n, err := s.count(r.Context(), r.Header.Get("X-User")); {
		case err != nil:
			w.WriteHeader(http.StatusServiceUnavailable)
		case n > requestsAMinute:
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			next(w, r)
		}
	}
}

// product falls back on the catalog when the cache misses or fails.
func (s Shop) product(w http.ResponseWriter, r *http.Request) {
	ctx, sku := r.Context(), r.PathValue("sku")
	page, err := s.Redis.Get(ctx, "product:"+sku).Result()
	if err != nil {
		page = s.Catalog[sku]
		s.Redis.Set(ctx, "product:"+sku, page, time.Hour)
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, page) // the client may have left
}

// reserve answers a second call with the same order as it did the first.
var reserve = redis.NewScript(`if redis.call('EXISTS', KEYS[2]) == 1 then return 1 end
if tonumber(redis.call('GET', KEYS[1]) or 0) < 1 then return 0 end
redis.call('DECR', KEYS[1])
redis.call('SET', KEYS[2], ARGV[1], 'EX', 86400)
redis.call('RPUSH', KEYS[3], ARGV[2])
return 1`)

func (s Shop) order(w http.ResponseWriter, r *http.Request) {
	ctx, sku, id := r.Context(), r.PathValue("sku"), r.PathValue("id")
	reserved, err := reserve.Run(ctx, s.Redis, []string{"stock:" + sku, "order:" + id, "shipments"}, sku, id).Bool()
	switch {
	case err != nil:
		w.WriteHeader(http.StatusServiceUnavailable)
	case !reserved:
		w.WriteHeader(http.StatusConflict)
	default:
		w.WriteHeader(http.StatusCreated)
	}
}
