/* Uses the C library, and writes down what it gave. The host runs it too, on glibc. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define NOTE(...) (end += sprintf(end, __VA_ARGS__), *end++ = '\n')
#define PLACE(found) ((found) ? (long)((const char *)(found) - text) : -1L)
#define SIGN(difference) (((difference) > 0) - ((difference) < 0))

static char *integers(char *end)
{
	static const char *const flags[] = { "", "-", "0", "#", "+", " ", "#0", "-+0" };
	static const char *const sizes[] = { "", "9", ".0", "7.4", "h", "hh", "24l", "ll", "z" };
	static const int64_t values[] = { 0, -1, 0x1289, INT32_MIN, INT64_MIN };
	char format[16];

	for (int flag = 0; flag < 8; flag++)
		for (int size = 0; size < 9; size++)
			for (const char *conversion = "diuoxX"; *conversion; conversion++) {
				sprintf(format, "%%%s%s%c|", flags[flag], sizes[size], *conversion);
				end += sprintf(end, "%s", format);
				for (int value = 0; value < 5; value++)
					end += sprintf(end, format, values[value]);
				*end++ = '\n';
			}
	return end;
}

static char *strings(char *end)
{
	static const char *const texts[] = { "", "a", "dir/sub/file.c", "dir/", "sub", "\xff" };
	char room[40];

	for (int i = 0; i < 36; i++) {
		const char *text = texts[i / 6], *other = texts[i % 6];

		NOTE("%d %d %d %zu %zu %zu", SIGN(strcmp(text, other)), SIGN(strncmp(text, other, 4)),
		     SIGN(strcoll(text, other)), strlen(text), strspn(text, other), strcspn(text, other));
		NOTE("%ld %ld %ld %ld %ld", PLACE(strchr(text, *other)), PLACE(strrchr(text, *other)),
		     PLACE(strstr(text, other)), PLACE(strpbrk(text, other)), PLACE(memchr(text, *other, strlen(text))));
		NOTE("%s", strncat(strcat(strcpy(room, text), other), other, 2));
		strncpy(memset(room, '?', 8), text, 5);
		NOTE("%d %d %d", room[0] & 255, room[4] & 255, room[5]);
	}
	return end;
}

/* Every alignment and every length up to two lines, and nothing beyond it. */
static char *copies(char *end)
{
	static _Alignas(8) unsigned char from[160], to[160];
	unsigned sum = 0;

	for (int i = 0; i < 160; i++)
		from[i] = i + 1;
	for (size_t size = 0; size < 140; size++)
		for (int shift = 0; shift < 4; shift++) {
			memset(to, 0, sizeof(to));
			memcpy(to + (shift & 1) * 3, from + (shift & 2), size);
			for (int i = 0; i < 160; i++)
				sum = sum * 31 + to[i];
		}
	NOTE("%u %d", sum, SIGN(memcmp(memmove(from + 1, from, 9), from, 9)));
	return end;
}

size_t exercise_libc(char *start);
size_t exercise_libc(char *start)
{
	char *end = copies(strings(integers(start))), small[4] = "???";

	NOTE("%5s|%-5s|%.2s|%*d|%*d|%.*d|%3c|%%|%p|%" PRIx64, "a", "b", "cdef", 4, 1, -4, 2, 3, 7, 'x', (void *)0xabc, 1UL << 40);
	NOTE("%d %d %d %d %d %d %d %d %d %d %s", 1, 2, 3, 4, 5, 6, 7, 8, 9, -10, "from the stack");
	NOTE("%d", snprintf(small, 0, "%d", 12345));
	NOTE("%s", small);
	NOTE("%d", snprintf(small, sizeof(small), "%6d", 12345));
	NOTE("%s", small);
	return end - start;
}
