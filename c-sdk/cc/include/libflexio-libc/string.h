/* Memory and strings. None of these makes a misaligned access. */

#pragma once
#pragma clang system_header

#include <stddef.h>

/* Older releases had this, and programs rely on it. */
#ifndef __unused
#define __unused __attribute__((__unused__))
#endif

void *memchr(const void *bytes, int byte, size_t size);
int memcmp(const void *first, const void *second, size_t size);
void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

char *strcat(char *to, const char *from);
char *strchr(const char *text, int letter);
int strcmp(const char *first, const char *second);
int strcoll(const char *first, const char *second);
char *strcpy(char *to, const char *from);
size_t strcspn(const char *text, const char *letters);
size_t strlen(const char *text);
char *strncat(char *to, const char *from, size_t most);
int strncmp(const char *first, const char *second, size_t most);
char *strncpy(char *to, const char *from, size_t size);
char *strpbrk(const char *text, const char *letters);
char *strrchr(const char *text, int letter);
size_t strspn(const char *text, const char *letters);
char *strstr(const char *text, const char *part);

char *strerror(int number) __attribute__((__unavailable__("the device has no errno")));
size_t strxfrm(char *to, const char *from, size_t size) __attribute__((__unavailable__("the device has no locales")));
