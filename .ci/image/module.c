// A module that only gives its name, in place of those that Redis 8's image bundles.
int RedisModule_OnLoad(void **ctx) {
	int (*get_api)(const char *, void *) = ctx[0];
	void (*set_attribs)(void *, const char *, int, int);
	if (get_api("RedisModule_SetModuleAttribs", &set_attribs) != 0) {
		return 1;
	}
	set_attribs(ctx, "bundled", 1, 1);
	return 0;
}
