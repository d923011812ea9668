package shop_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/examples/shop"
	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

// facts is what the team knows about the shop. One list serves every exploration.
var facts = []explore.Option{
	explore.Private("rate:*", "product:*", "stock:*", "order:*", "shipments"),
	explore.BestEffort("rate:*", "product:*"),
	explore.Answers(byStatus),
}

type response struct {
	Status int
	Body   string
}

func byStatus(r explore.Result) explore.Answer {
	switch status := r.Value.(response).Status; {
	case status >= 500:
		return explore.Unknown
	case status >= 400:
		return explore.Refused
	}
	return explore.Done
}

// request is an operation: one call of the unchanged handler.
func request(method, path string) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, path, nil)
		r.Header.Set("X-User", "u1")
		shop.Shop{Redis: rdb, Catalog: map[string]string{"tea": "Green tea"}}.Handler().ServeHTTP(w, r)
		return response{w.Code, w.Body.String()}, nil
	}
}

var (
	view   = request(http.MethodGet, "/products/tea")
	first  = request(http.MethodPut, "/products/tea/orders/o1")
	second = request(http.MethodPut, "/products/tea/orders/o2")
)

func open(t *testing.T, state probe.State) *fixture.Fixture {
	fx := fixture.New(t)
	fx.Seed(state)
	return fx
}

func TestView(t *testing.T) {
	explore.Faults(t, fixture.New(t), view, facts...)
}

func TestViewFromTheCache(t *testing.T) {
	explore.Faults(t, open(t, probe.State{"product:tea": probe.String("Green tea").WithTTL(time.Hour)}), view, facts...)
}

func TestViewOverTheLimit(t *testing.T) {
	explore.Faults(t, open(t, probe.State{"rate:u1": probe.String("100").WithTTL(time.Minute)}), view, facts...)
}

func TestOrder(t *testing.T) {
	explore.Faults(t, open(t, probe.State{"stock:tea": probe.String("5")}), first, facts...)
}

func TestOrderWhenSoldOut(t *testing.T) {
	explore.Faults(t, open(t, probe.State{"stock:tea": probe.String("0")}), first, facts...)
}

func TestTwoOrdersForTheLastOne(t *testing.T) {
	explore.Races(t, open(t, probe.State{"stock:tea": probe.String("1")}), []fixture.Op{first, second}, facts...)
}

func TestAnOrderAndItsRetry(t *testing.T) {
	explore.Races(t, open(t, probe.State{"stock:tea": probe.String("5")}), []fixture.Op{first, first}, facts...)
}
