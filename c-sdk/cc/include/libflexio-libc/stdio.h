/* Formatted text, without floating point. Whatever the FILE, it goes where flexio_dev_print's does. */

#pragma once
#pragma clang system_header

#include <libflexio-libc/string.h>
#include <stdarg.h>

typedef struct __file FILE;

#define stdin ((FILE *)1)
#define stdout ((FILE *)2)
#define stderr ((FILE *)3)
#define EOF (-1)

int printf(const char *format, ...);
int fprintf(FILE *file, const char *format, ...);
int sprintf(char *to, const char *format, ...);
int snprintf(char *to, size_t size, const char *format, ...);

int vprintf(const char *format, va_list arguments);
int vfprintf(FILE *file, const char *format, va_list arguments);
int vsprintf(char *to, const char *format, va_list arguments);
int vsnprintf(char *to, size_t size, const char *format, va_list arguments);

int puts(const char *text);
int fputs(const char *text, FILE *file);
/* Output is not buffered, so this does nothing. */
int fflush(FILE *file);
