#define COUNT(array) (sizeof(array) / sizeof(*(array)))

void _dpacc_lib_libflexio_dev_register_all(struct flexio_app *);

/* In the section and the format where tools look for an image. */
__asm__(".pushsection .dpa_bin_" APP_NAME ", \"a\"\n"
	".balign 64\n"
	"dpacc_container: .incbin " CONTAINER "\n"
	".popsection");
extern __attribute__((visibility("hidden"))) char dpacc_container[];

static const struct {
	int model;
	size_t offset, size;
} dpacc_images[] = { IMAGES };

static const struct dpacc_function {
	const char *name, *unpack;
	flexio_func_t *key;
	size_t size;
	flexio_func_arg_pack_fn_t *pack;
} dpacc_functions[] = { FUNCTIONS };

/* libflexio keeps a pointer to these. */
static uint64_t dpacc_versions[] = { LIBRARY_VERSIONS };
static struct flexio_app *dpacc_apps[COUNT(dpacc_images)];

/* The first chip's app. flexio_app_get finds the others. */
struct flexio_app *dpacc_app __asm__(APP_NAME) = NULL;

static int dpacc_succeeds(flexio_status status, const char *what)
{
	if (status != FLEXIO_STATUS_SUCCESS)
		fprintf(stderr, "app " APP_NAME ": cannot register %s\n", what);
	return status == FLEXIO_STATUS_SUCCESS;
}

static void dpacc_register(struct flexio_app *app, const struct dpacc_function *it)
{
	dpacc_succeeds(flexio_func_pup_register(app, it->name, it->unpack, it->key, it->size, it->pack), it->name);
}

/* Ahead of the program's own constructors, which may use the app. */
__attribute__((constructor(101))) static void dpacc_create_apps(void)
{
	size_t i, j;

	for (i = 0; i < COUNT(dpacc_images); i++) {
		struct flexio_app_attr attr = {
			.flexio_dev_versions = dpacc_versions,
			.flexio_dev_versions_len_size = COUNT(dpacc_versions),
			.dpa_api_version = OS_VERSION,
			.app_name = APP_NAME,
			.app_ptr = dpacc_container + dpacc_images[i].offset,
			.app_bsize = dpacc_images[i].size,
		};
		/* Later releases read further fields, which must be zeros. */
		union {
			char room[2048];
			struct flexio_app_attr attr;
		} padded = { { 0 } };

		padded.attr = attr;
		if (!dpacc_succeeds(flexio_app_create(&padded.attr, &dpacc_apps[i]), "its image"))
			continue;
		dpacc_succeeds(flexio_app_hw_model_register(dpacc_apps[i], dpacc_images[i].model), "its chip");
		for (j = 0; j < COUNT(dpacc_functions); j++)
			dpacc_register(dpacc_apps[i], &dpacc_functions[j]);
		_dpacc_lib_libflexio_dev_register_all(dpacc_apps[i]);
	}
	dpacc_app = dpacc_apps[0];
}

__attribute__((destructor(101))) static void dpacc_destroy_apps(void)
{
	size_t i;

	for (i = 0; i < COUNT(dpacc_images); i++)
		flexio_app_destroy(dpacc_apps[i]);
}
